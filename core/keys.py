"""Composite ML-DSA-65 + Ed25519 keys: one signature, and both halves must hold.

The construction is that of draft-ietf-lamps-pq-composite-sigs-19, with an empty context. It is
frozen here: should the draft change, that becomes a new `alg`.
"""

import hashlib
import secrets
from functools import cached_property
from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey, MLDSA65PublicKey
from pydantic import AfterValidator, field_validator

from .encoding import from_base64, to_base64url
from .errors import InvalidInput, NotVerified
from .model import Frozen, shaped

_PREFIX = b"CompositeAlgorithmSignatures2025"
_LABEL = b"COMPSIG-MLDSA65-Ed25519-SHA512"
_MLDSA_PUBLIC, _ED25519_PUBLIC = 1952, 32
_MLDSA_SIGNATURE = 3309
_SEED = 32

KeyId = Annotated[
    str, AfterValidator(shaped(r"[A-Za-z0-9_-]{43}", "a key's id, which has 43 characters"))
]


class PublicKey(Frozen):
    """A JSON Web Key."""

    kty: Literal["AKP"]
    alg: Literal["ML-DSA-65-Ed25519"]
    pub: str

    @classmethod
    def from_bytes(cls, raw: bytes) -> Self:
        return cls(kty="AKP", alg="ML-DSA-65-Ed25519", pub=to_base64url(raw))

    @field_validator("pub")
    @classmethod
    def _has_both_halves(cls, pub: str) -> str:
        if len(from_base64(pub, url=True)) != _MLDSA_PUBLIC + _ED25519_PUBLIC:
            raise InvalidInput("is not a whole ML-DSA-65 + Ed25519 public key")
        return pub

    @cached_property
    def id(self) -> str:
        """The RFC 7638 thumbprint. The three fields are exactly the members that it covers."""
        return to_base64url(hashlib.sha256(self.canonical()).digest())

    def verify(self, signature: bytes, message: bytes) -> None:
        raw, bound = from_base64(self.pub, url=True), _bind(message)
        try:
            mldsa = MLDSA65PublicKey.from_public_bytes(raw[:_MLDSA_PUBLIC])
            mldsa.verify(signature[:_MLDSA_SIGNATURE], bound, _LABEL)
            ed25519 = Ed25519PublicKey.from_public_bytes(raw[_MLDSA_PUBLIC:])
            ed25519.verify(signature[_MLDSA_SIGNATURE:], bound)
        except (InvalidSignature, ValueError):
            raise NotVerified("the signature does not match the signed bytes") from None


class PrivateKey:
    """Not a model, so that it can never be serialised or logged by accident."""

    def __init__(self, seeds: bytes) -> None:
        if len(seeds) != 2 * _SEED:
            raise InvalidInput(f"a private key is two seeds of {_SEED} bytes")
        self.seeds = seeds
        self._mldsa = MLDSA65PrivateKey.from_seed_bytes(seeds[:_SEED])
        self._ed25519 = Ed25519PrivateKey.from_private_bytes(seeds[_SEED:])
        halves = (self._mldsa.public_key(), self._ed25519.public_key())
        self.public = PublicKey.from_bytes(b"".join(half.public_bytes_raw() for half in halves))

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(2 * _SEED))

    def sign(self, message: bytes) -> bytes:
        bound = _bind(message)
        return self._mldsa.sign(bound, _LABEL) + self._ed25519.sign(bound)


def _bind(message: bytes) -> bytes:
    """Both halves sign this, so that neither is any use alone."""
    return _PREFIX + _LABEL + b"\0" + hashlib.sha512(message).digest()
