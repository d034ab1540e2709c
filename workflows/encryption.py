"""Encrypting what goes into Temporal's database: AES-256-GCM, under keys that can be rotated."""

import hashlib
import logging
import os
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from ..core.base.errors import InvalidInput

# Not Temporal's usual name, or a platform's own codec would try its keys on ours.
_SEALED = b"binary/handoff-sealed.v1"
_KEY, _NONCE = 32, 12  # bytes

_log = logging.getLogger(__name__)


class Sealing(PayloadCodec):
    """The first key seals, and any of them opens."""

    def __init__(self, keys: str) -> None:
        self._ciphers = {_id_of(key): AESGCM(key) for key in _parsed(keys)}

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._sealed(each) for each in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """What we cannot open stays as it is. An error would let one signal stop a workflow."""
        opened = [self._opened(each) for each in payloads]
        if any(map(is_sealed, opened)):
            _log.warning("No key in HANDOFF_PAYLOAD_KEYS opens a payload. Was one dropped early?")
        return opened

    def _sealed(self, payload: Payload) -> Payload:
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(_NONCE)
        data = nonce + cipher.encrypt(nonce, payload.SerializeToString(), _SEALED)
        return Payload(metadata={"encoding": _SEALED, "encryption-key-id": key_id}, data=data)

    def _opened(self, payload: Payload) -> Payload:
        cipher = self._ciphers.get(payload.metadata.get("encryption-key-id", b""))
        if cipher and is_sealed(payload):
            nonce, data = payload.data[:_NONCE], payload.data[_NONCE:]
            with suppress(InvalidTag, ValueError):
                return Payload.FromString(cipher.decrypt(nonce, data, _SEALED))
        return payload


def is_sealed(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == _SEALED


def _parsed(text: str) -> list[bytes]:
    with suppress(ValueError):
        keys = [b64decode(each, validate=True) for each in text.replace(",", " ").split()]
        if keys and all(len(key) == _KEY for key in keys):
            return keys
    raise InvalidInput("give keys from `openssl rand -base64 32`, with commas between them")


def _id_of(key: bytes) -> bytes:
    return hashlib.sha256(_SEALED + key).hexdigest()[:16].encode()
