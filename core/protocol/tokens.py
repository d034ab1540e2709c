"""Read tokens: short-lived, issued for a signed request, and verified without stored state."""

import hmac
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from ..authority.refusals import Code, Refused, refuse
from ..base.caching import cached
from ..base.encoding import from_base64, parse_json, to_base64url
from ..base.errors import InvalidInput
from ..crypto.keys import SigningKey
from .commands import Signed


def issue_token(request: Signed, log_key: SigningKey) -> str:
    """Issue a token that expires with the request, so replaying the request gains nothing."""
    claims = to_base64url(request.canonical())
    return f"{claims}.{_tag(claims, log_key)}"


def read_token(token: str, log_key_of: Callable[[str], SigningKey | None], now: datetime) -> Signed:
    """Verify a token. `log_key_of` gives a tenant's current key, so rotation ends all tokens."""
    claims, _, tag = token.partition(".")
    request = key = None
    with suppress(InvalidInput):
        request = Signed.of(parse_json(from_base64(claims, url=True)))
        key = log_key_of(request.tenant)
    if not (request and key and token.isascii() and hmac.compare_digest(tag, _tag(claims, key))):
        raise unauthenticated("the token is not one that this service issued")
    if now > request.valid_until:
        raise unauthenticated("the token has expired")
    return request


def unauthenticated(why: str) -> Refused:
    advice = "Get a token with `handoff token`, and send it as `Authorization: Bearer TOKEN`."
    return refuse(Code.UNAUTHENTICATED, why, advice)


@cached  # otherwise every read would need a signature, from a key that may be in a KMS
def _tag(claims: str, log_key: SigningKey) -> str:
    # Ed25519 signatures are deterministic, and this one is never disclosed.
    secret = log_key.sign(b"handoff-workbench read token v1")
    return to_base64url(hmac.digest(secret, claims.encode(), "sha256"))
