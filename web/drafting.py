"""Draft a command for a browser to sign.

The Python client builds it as usual, but has no private key and stops before it would send.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import httpx2
from sqlalchemy import Connection

from ..client import Client
from ..client._transport.connection import Connection as ApiConnection
from ..client._transport.session import Session
from ..client._transport.signer import TOKEN_LIFE, Signer, now
from ..client.client import client_from_session
from ..client.errors import Unsent
from ..core.crypto.keys import PublicKey
from ..core.identity.trust import Trust
from ..core.policy import Policy
from ..core.protocol.batch import Batch, SignedCommand
from ..core.protocol.logins import login_unconfirmed_error
from ..core.protocol.tokens import issue_token
from ..core.rules.signers import needs_a_confirmation, require_acceptable_key
from ..core.views.replies import Token
from ..ledger import lookups, read
from ..ledger.read import Reader
from .request_context import RequestContext


@dataclass(frozen=True)
class BrowserKey:
    """A key whose private half is in the browser."""

    public: PublicKey

    def sign(self, message: bytes) -> bytes:
        return b""


async def draft_command(req: RequestContext, work: Callable[[Client], Awaitable[object]]) -> Batch:
    """Return the first command that `work` would send as the signed-in user."""
    site, signer = req.site, Signer(req.reader.tenant, req.me.name, BrowserKey(req.key))
    connection = ApiConnection(site.api_url, signer, 5, httpx2.ASGITransport(site.api)).sign_only()
    connection._token, trust, policy = await req.read(_load_client_state, req)
    try:
        async with client_from_session(Session(connection, trust)) as client:
            await work(client)
    except Unsent as unsent:
        require_acceptable_key(policy, req.me, unsent.batch.first)  # before a passkey is asked for
        if req.me.login and needs_a_confirmation(unsent.batch.first):
            await req.read(_require_confirmed)
        return unsent.batch
    raise ValueError("nothing was drafted")


def signing_request(command: SignedCommand, key: PublicKey, then: str = "") -> dict[str, Any]:
    """Return what the browser needs to sign a command. `then` is the page to go to afterwards."""
    signer = {"id": key.id, "credential": key.credential}
    return {"command": command.plain(), "key": signer, "then": then}


def _require_confirmed(db: Connection, reader: Reader) -> None:
    """Require a confirmed login, with time left for the passkey: a signed refusal is final."""
    sent_by = now() + timedelta(minutes=1)
    if not lookups.SqlRecords(db, reader.tenant).is_confirmed(reader.identity, sent_by):
        raise login_unconfirmed_error(reader.identity.name)


def _load_client_state(
    db: Connection, reader: Reader, req: RequestContext
) -> tuple[Token, Trust, Policy]:
    asked = reader.token.replace(valid_until=now() + TOKEN_LIFE)
    token = issue_token(asked, req.site.service.signer(db, reader.tenant).log_key)
    trust = lookups.trust(db, reader.tenant)
    assert trust, "its reader is enrolled"
    return (
        Token(token=token, valid_until=asked.valid_until),
        trust,
        read.registry.policy(db, reader),
    )
