"""Join codes, which enrol a machine: a prefix of the trust file's fingerprint, and a secret."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Self

from ..base.errors import InvalidInput
from ..crypto.keys import COMPOSITE, ED25519, Algorithm, PrivateKey
from .trust import Trust

_PART_BYTES = 20  # bytes, of the fingerprint and of the secret
_CHECKSUM_BYTES = 4
_KINDS: tuple[Algorithm | None, ...] = (None, ED25519, COMPOSITE)


@dataclass(frozen=True)
class JoinCode:
    pin: bytes
    algorithm: Algorithm | None = None
    """The invitation key's algorithm. None in the first admin's code, which has no secret."""
    secret: bytes = field(default=bytes(_PART_BYTES), repr=False)

    @classmethod
    def new(cls, trust: Trust, algorithm: Algorithm | None) -> Self:
        secret = secrets.token_bytes(_PART_BYTES) if algorithm else bytes(_PART_BYTES)
        return cls(_pin_of(trust), algorithm, secret)

    @classmethod
    def read(cls, typed: str) -> Self:
        """Parse a code in any case, even if an email has broken it across lines."""
        text = re.sub(r"[\s\-.,`'\"<>]", "", typed[:1000]).upper()
        if not re.fullmatch("[A-Z2-7]{72}", text):
            raise InvalidInput(
                "That is not a code, which has 72 letters and digits from 2 to 7."
                " Copy all of it. A link is for a browser."
            )
        raw = base64.b32decode(text)
        body, check = raw[:-_CHECKSUM_BYTES], raw[-_CHECKSUM_BYTES:]
        if check != _checksum(body) or body[0] >= len(_KINDS):
            raise InvalidInput("The code is mistyped. Copy it again.")
        return cls(body[1 : 1 + _PART_BYTES], _KINDS[body[0]], body[1 + _PART_BYTES :])

    @property
    def text(self) -> str:
        body = bytes([_KINDS.index(self.algorithm)]) + self.pin + self.secret
        return base64.b32encode(body + _checksum(body)).decode().lower()

    @property
    def key(self) -> PrivateKey:
        seeds = hashlib.sha512(self.secret).digest()
        return PrivateKey(seeds if self.algorithm == COMPOSITE else seeds[:32])

    def pins(self, trust: Trust) -> bool:
        return _pin_of(trust) == self.pin


def _pin_of(trust: Trust) -> bytes:
    return bytes.fromhex(trust.fingerprint.removeprefix("sha256:"))[:_PART_BYTES]


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
