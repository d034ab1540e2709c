"""A passkey's signature: a WebAuthn assertion whose challenge is the message's SHA-256.

It proves that the authenticator verified its user, on a page of the key's own origin. It does
*not* prove what that page showed, or that the authenticator is hardware.
"""

import hashlib
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from webauthn import verify_authentication_response
from webauthn.helpers import decode_credential_public_key, decoded_public_key_to_cryptography
from webauthn.helpers.cose import COSEAlgorithmIdentifier
from webauthn.helpers.exceptions import WebAuthnException

from ..base.encoding import from_base64, parse_json
from ..base.errors import InvalidInput, NotVerified
from ..base.model import Frozen

ALGORITHMS = (
    COSEAlgorithmIdentifier.EDDSA,
    COSEAlgorithmIdentifier.ECDSA_SHA_256,
    COSEAlgorithmIdentifier.RSASSA_PKCS1_v1_5_SHA_256,
)
# The exceptions that the library raises on malformed input.
UNREADABLE = (WebAuthnException, UnsupportedAlgorithm, LookupError, TypeError, ValueError)


class Assertion(Frozen):
    """A WebAuthn assertion. Each field is base64url, as the authenticator returned it."""

    authenticatorData: str  # noqa: N815 - WebAuthn's own names
    clientDataJSON: str  # noqa: N815
    signature: str


def require_usable(cose: bytes) -> None:
    try:
        key = decode_credential_public_key(cose)
        decoded_public_key_to_cryptography(key)
    except UNREADABLE:
        raise InvalidInput("cose: is not a COSE public key") from None
    if key.alg not in ALGORITHMS:
        raise InvalidInput("cose: a passkey signs with ES256, EdDSA or RS256")


def verify(cose: bytes, origin: str, signature: bytes, message: bytes) -> None:
    try:
        assertion = Assertion.of(parse_json(signature))
        if assertion.canonical() != signature:
            raise InvalidInput("it is not in normal form")
        *_, client_data, _ = [from_base64(part, url=True) for _, part in assertion]
        verify_authentication_response(
            credential={"id": "", "rawId": "", "type": "public-key", "response": assertion.plain()},
            expected_challenge=hashlib.sha256(message).digest(),
            expected_rp_id=urlsplit(origin).hostname or "",
            expected_origin=origin,
            credential_public_key=cose,
            credential_current_sign_count=0,  # synced passkeys never count; commands apply once
            require_user_verification=True,
        )
        if parse_json(client_data).get("crossOrigin"):
            raise InvalidInput("it was made in another site's frame")
    except (InvalidInput, *UNREADABLE) as error:
        raise NotVerified(f"the passkey's assertion does not hold: {error}") from None
