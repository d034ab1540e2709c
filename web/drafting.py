"""Drafting a command for a browser to sign.

The Python client does it, as for any program, but with no private key and stopping at its write.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import httpx2
from sqlalchemy import Connection

from ..client import Client
from ..client._transport.connection import Connection as Line
from ..client._transport.session import Session
from ..client._transport.signer import TOKEN_LIFE, Signer, now
from ..client.client import client_over
from ..client.errors import Unsent
from ..core.crypto.keys import PublicKey
from ..core.identity.trust import Trust
from ..core.policy import Policy
from ..core.protocol.batch import Batch, SignedCommand
from ..core.protocol.logins import unconfirmed
from ..core.protocol.tokens import issue_token
from ..core.rules.signers import needs_a_confirmation, require_fit_key
from ..core.views.replies import Token
from ..ledger import lookups, read
from ..ledger.read import Reader
from .request_context import Visit


@dataclass(frozen=True)
class Absent:
    """A key whose private half is in the browser."""

    public: PublicKey

    def sign(self, message: bytes) -> bytes:
        return b""


async def drafted(visit: Visit, work: Callable[[Client], Awaitable[object]]) -> Batch:
    """The first command that `work` would send as the visitor."""
    site, signer = visit.site, Signer(visit.reader.tenant, visit.me.name, Absent(visit.key))
    connection = Line(site.api_url, signer, 5, httpx2.ASGITransport(site.api)).withholding()
    connection._token, trust, policy = await visit.read(_footing, visit)
    try:
        async with client_over(Session(connection, trust)) as client:
            await work(client)
    except Unsent as unsent:
        require_fit_key(policy, visit.me, unsent.batch.first)  # before a passkey is asked for
        if visit.me.login and needs_a_confirmation(unsent.batch.first):
            await visit.read(_require_confirmed)
        return unsent.batch
    raise ValueError("nothing was drafted")


def to_sign(command: SignedCommand, key: PublicKey, then: str = "") -> dict[str, Any]:
    """`then` is the page to go to once it has applied."""
    signer = {"id": key.id, "credential": key.credential}
    return {"command": command.plain(), "key": signer, "then": then}


def _require_confirmed(db: Connection, reader: Reader) -> None:
    """With time to spare for the passkey, since the refusal of a signed command is final."""
    sent_by = now() + timedelta(minutes=1)
    if not lookups.Stored(db, reader.tenant).is_confirmed(reader.identity, sent_by):
        raise unconfirmed(reader.identity.name)


def _footing(db: Connection, reader: Reader, visit: Visit) -> tuple[Token, Trust, Policy]:
    asked = reader.token.but(valid_until=now() + TOKEN_LIFE)
    token = issue_token(asked, visit.site.service.signer(db, reader.tenant).log_key)
    trust = lookups.trust(db, reader.tenant)
    assert trust, "its reader is enrolled"
    return (
        Token(token=token, valid_until=asked.valid_until),
        trust,
        read.registry.policy(db, reader),
    )
