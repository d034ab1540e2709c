"""Parse and verify a public key that a browser has just created."""

from urllib.parse import urlsplit

from pydantic import JsonValue
from webauthn import verify_registration_response

from ...core.base.encoding import to_base64url
from ...core.base.errors import InvalidInput
from ...core.base.model import Frozen
from ...core.crypto.keys import PublicKey
from ...core.crypto.passkeys import ALGORITHMS, UNREADABLE


class NewKey(Frozen):
    """Either a passkey or an Ed25519 key."""

    passkey: dict[str, JsonValue] | None = None
    """The result of `navigator.credentials.create`."""
    ed25519: str | None = None

    def public(self, origin: str, challenge: bytes) -> PublicKey:
        if self.passkey is None:
            return self.plain_key()
        try:
            made = verify_registration_response(
                credential=self.passkey,
                expected_challenge=challenge,
                expected_rp_id=urlsplit(origin).hostname or "",
                expected_origin=origin,
                require_user_verification=True,
                supported_pub_key_algs=list(ALGORITHMS),
            )
        except UNREADABLE as error:
            raise InvalidInput(f"the passkey cannot be used: {error}") from None
        cose, credential = map(to_base64url, (made.credential_public_key, made.credential_id))
        jwk = {"kty": "WebAuthn", "cose": cose, "credential": credential, "origin": origin}
        return PublicKey.of(jwk)

    def plain_key(self) -> PublicKey:
        return PublicKey.of({"kty": "OKP", "crv": "Ed25519", "x": self.ed25519})
