"""A passkey in software, which can also sign as no honest browser would."""

import hashlib
import json
import secrets

import cbor2
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from handoff_workbench.core.encoding import canonical, to_base64url
from handoff_workbench.core.keys import PublicKey

ORIGIN = "https://handoffs.example.com"
PRESENT, VERIFIED = 0x01, 0x04


class Passkey:
    def __init__(self):
        self._key, self.defect = ec.generate_private_key(ec.SECP256R1()), {}
        point = self._key.public_key().public_numbers()
        cose = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
        credential, cose = to_base64url(secrets.token_bytes(16)), to_base64url(cose)
        self.public = PublicKey(kty="WebAuthn", cose=cose, credential=credential, origin=ORIGIN)

    def sign(self, message):
        said = {
            "type": "webauthn.get",
            "challenge": to_base64url(hashlib.sha256(message).digest()),
            "origin": ORIGIN,
            "site": "handoffs.example.com",
            "flags": PRESENT | VERIFIED,
        } | self.defect
        data = hashlib.sha256(said.pop("site").encode()).digest() + bytes(
            [said.pop("flags"), *[0] * 4]
        )
        client_data = json.dumps(said).encode()
        signature = self._key.sign(data + hashlib.sha256(client_data).digest(), ec.ECDSA(SHA256()))
        parts = {"authenticatorData": data, "clientDataJSON": client_data, "signature": signature}
        return canonical({name: to_base64url(part) for name, part in parts.items()})
