"""Read tokens: short-lived, obtained by signing, and checked with no stored state."""

import hmac
from datetime import datetime

from .commands import Signed
from .encoding import from_base64, parse_json, to_base64url
from .keys import PrivateKey
from .refusals import Code, Refused, refuse


def issue_token(request: Signed, service_key: PrivateKey) -> str:
    """The token lasts as long as the request, so replaying a request gains nothing more."""
    claims = to_base64url(request.canonical())
    return f"{claims}.{_tag(claims, service_key)}"


def read_token(token: str, service_key: PrivateKey, now: datetime) -> Signed:
    claims, _, tag = token.partition(".")
    if not token.isascii() or not hmac.compare_digest(tag, _tag(claims, service_key)):
        raise unauthenticated("the token is not one that this service issued")
    request = Signed.of(parse_json(from_base64(claims, url=True)))
    if now > request.valid_until:
        raise unauthenticated("the token has expired")
    return request


def unauthenticated(why: str) -> Refused:
    return refuse(
        Code.UNAUTHENTICATED,
        why,
        "Get a token with `handoff token`, and send it as `Authorization: Bearer TOKEN`.",
    )


def _tag(claims: str, service_key: PrivateKey) -> str:
    secret = hmac.digest(service_key.seeds, b"handoff-workbench read token v1", "sha256")
    return to_base64url(hmac.digest(secret, claims.encode(), "sha256"))
