"""Ids derive from the idempotency key, so that asking twice can only ever name one thing."""

import base64
import hashlib

from .encoding import canonical


def handoff_id(tenant: str, signer: str, key: str) -> str:
    return "h_" + _derive("handoff", tenant, signer, key)


def grant_id(tenant: str, signer: str, key: str) -> str:
    return "g_" + _derive("grant", tenant, signer, key)


def default_work_id(handoff: str) -> str:
    return "w_" + handoff.removeprefix("h_")


def _derive(*parts: str) -> str:
    return base64.b32encode(hashlib.sha256(canonical(parts)).digest())[:20].decode().lower()
