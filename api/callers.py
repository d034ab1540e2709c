"""Telling callers apart from memory, before a request costs a query or a signature check.

This decides only whose queue and limit a request uses. Each route still authenticates it.
"""

import asyncio
import ipaddress
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from fastapi import Request
from sqlalchemy import select

from ..core.base.encoding import from_base64
from ..core.base.errors import InvalidInput
from ..core.protocol.commands import COMMANDS, Signed
from ..ledger import Ledger, LedgerError
from ..ledger.db.tables import public_keys

_CREDENTIALS = 10_000
_RELOAD_KEYS_AFTER = 2  # seconds
_LOAD_TIMEOUT = 2  # seconds
_UNREADABLE = (InvalidInput, ValueError, LookupError, TypeError, RecursionError)


@dataclass(frozen=True)
class Caller:
    address: str
    key: str = ""
    """An enrolled key that the request names. Anyone who knows its id can name it."""
    identity: Signed | None = None
    """Set if the request has a token or a session that this process has already verified."""

    @property
    def name(self) -> str:
        if self.identity:
            return f"{self.identity.tenant} {self.identity.signer}"
        return f"@ {self.address} {self.key}".strip()

    @property
    def about(self) -> dict[str, str]:
        """Fields for a log line. They leave out `key`, or a forger could blame its holder."""
        if self.identity:
            return {"tenant": self.identity.tenant, "identity": self.identity.signer}
        return {"address": self.address}

    @property
    def is_known(self) -> bool:
        return bool(self.identity or self.key)


@dataclass(frozen=True)
class Preview:
    """What a request says that it is. Nothing here is verified."""

    key: str = ""
    verbs: tuple[str, ...] = ()

    @classmethod
    def of(cls, body: bytes) -> "Preview":
        """Read a request of commands, or a bare envelope, at a fraction of the cost of parsing."""
        with suppress(*_UNREADABLE):
            sent = json.loads(body)
            if "commands" not in sent:
                return cls(str(sent["signatures"][0]["keyid"]))
            signed = [json.loads(from_base64(it["envelope"]["payload"])) for it in sent["commands"]]
            if all(each["verb"] in COMMANDS for each in signed):
                return cls(str(signed[0]["signer_key"]), tuple(each["verb"] for each in signed))
        return cls()


class Callers:
    def __init__(self) -> None:
        self._verified: dict[str, Signed] = {}
        self._keys: frozenset[str] = frozenset()
        self._keys_loaded, self._loading = -math.inf, asyncio.Lock()

    def remember(self, secret: str, identity: Signed | None) -> None:
        """Record whose a token or a session is, or that it is nobody's. Any thread may call it."""
        if identity is None:
            self._verified.pop(secret, None)
        elif secret not in self._verified:
            if len(self._verified) >= _CREDENTIALS:
                self._verified = dict(list(self._verified.copy().items())[_CREDENTIALS // 2 :])
            self._verified[secret] = identity

    async def identify(self, request: Request, preview: Preview, ledger: Ledger) -> Caller:
        address, token = network_of(request), bearer_token(request)
        for secret in (token, *request.cookies.values()):
            if (found := self._verified.get(secret)) and datetime.now(UTC) <= found.valid_until:
                return Caller(address, identity=found)
        key = preview.key or _key_named_by(token)  # another process may have issued the token
        return Caller(address, key if key and await self._is_enrolled(key, ledger) else "")

    async def _is_enrolled(self, key: str, ledger: Ledger) -> bool:
        """Look in a copy of every key's id, so that made-up ids cannot each cost a query."""
        if key not in self._keys:
            async with self._loading:
                if time.monotonic() > self._keys_loaded + _RELOAD_KEYS_AFTER:
                    with suppress(LedgerError, TimeoutError):
                        async with asyncio.timeout(_LOAD_TIMEOUT):
                            ids = select(public_keys.c.id)
                            self._keys = await ledger.read(lambda db: frozenset(db.scalars(ids)))
                    self._keys_loaded = time.monotonic()
        return key in self._keys


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def network_of(request: Request) -> str:
    """Return the client's address or, for IPv6, its /64: one household or host has all of that."""
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return "unknown"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is None:
        return str(ipaddress.ip_network((address, 64), strict=False))
    return str(address)


def _key_named_by(token: str) -> str:
    with suppress(*_UNREADABLE):
        return str(json.loads(from_base64(token.partition(".")[0], url=True))["signer_key"])
    return ""
