"""Encrypting Temporal's payloads with AES-256-GCM, under keys that can be rotated."""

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
_ENCODING = b"binary/handoff-sealed.v1"
_KEY, _NONCE = 32, 12  # bytes

_log = logging.getLogger(__name__)


class EncryptionCodec(PayloadCodec):
    """Encrypts with the first key, and decrypts with any of them."""

    def __init__(self, keys: str) -> None:
        self._ciphers = {_id_of(key): AESGCM(key) for key in _parse_keys(keys)}

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(each) for each in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """Decrypt what the keys allow. Raising an error would let one signal stop a workflow."""
        decrypted = [self._decrypt(each) for each in payloads]
        if any(map(is_encrypted, decrypted)):
            _log.warning("No key in HANDOFF_PAYLOAD_KEYS decrypts a payload. Was one removed?")
        return decrypted

    def _encrypt(self, payload: Payload) -> Payload:
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(_NONCE)
        data = nonce + cipher.encrypt(nonce, payload.SerializeToString(), _ENCODING)
        return Payload(metadata={"encoding": _ENCODING, "encryption-key-id": key_id}, data=data)

    def _decrypt(self, payload: Payload) -> Payload:
        cipher = self._ciphers.get(payload.metadata.get("encryption-key-id", b""))
        if cipher and is_encrypted(payload):
            nonce, data = payload.data[:_NONCE], payload.data[_NONCE:]
            with suppress(InvalidTag, ValueError):
                return Payload.FromString(cipher.decrypt(nonce, data, _ENCODING))
        return payload


def is_encrypted(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == _ENCODING


def _parse_keys(text: str) -> list[bytes]:
    with suppress(ValueError):
        keys = [b64decode(each, validate=True) for each in text.replace(",", " ").split()]
        if keys and all(len(key) == _KEY for key in keys):
            return keys
    raise InvalidInput("give keys from `openssl rand -base64 32`, with commas between them")


def _id_of(key: bytes) -> bytes:
    return hashlib.sha256(_ENCODING + key).hexdigest()[:16].encode()
