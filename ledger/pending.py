"""Copies of what only Temporal would otherwise hold: undecided commands and undelivered notices.

A command is stored only before it is answered 202, so one that is decided promptly costs nothing.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, select
from sqlalchemy.dialects import postgresql, sqlite

from ..core.base.model import Frozen
from ..core.protocol.batch import Batch, Request, parse_request
from ..core.protocol.outcomes import Verdict
from . import lookups
from .db.tables import pending
from .destinations import Delivery

Kind = Literal["command", "notice"]


class SentRequest(Frozen):
    """A request that Temporal has accepted. Its attachments are stored as uploads."""

    request: Request
    at: datetime
    """When Temporal had accepted it. A run that began later may lack it."""

    @property
    def batch(self) -> Batch:
        return parse_request(self.request)


def save_request(db: Connection, batch: Batch, sent: datetime) -> None:
    body = SentRequest(request=batch.without_attachments, at=sent).model_dump_json()
    _save(db, batch.first.tenant, "command", batch.submissions[-1].digest, body)


def save_notices(db: Connection, deliveries: Sequence[Delivery]) -> None:
    for each in deliveries:
        _save(db, each.tenant, "notice", each.id, each.text())


def drop_pending(db: Connection, tenant: str, kind: Kind, name: str) -> None:
    db.execute(pending.delete().filter_by(tenant=tenant, kind=kind, id=name))


def keys(db: Connection, kind: Kind) -> list[tuple[str, str]]:
    """Return the tenant and id of each. Bodies can be large, so they are read one at a time."""
    rows = db.execute(select(*pending.c["tenant", "id"]).filter_by(kind=kind))
    return [(tenant, name) for tenant, name in rows]


def notice(db: Connection, tenant: str, name: str) -> Delivery | None:
    body = _body(db, tenant, "notice", name)
    return Delivery.model_validate_json(body) if body else None


def undecided_request(db: Connection, tenant: str, name: str) -> SentRequest | None:
    """Return the request, unless it has been decided or can no longer apply."""
    if not (body := _body(db, tenant, "command", name)):
        return None
    batch = (sent := SentRequest.model_validate_json(body)).batch
    digests = [each.digest for each in batch.submissions]
    found = lookups.outcomes(db, tenant, batch.first.signer, digests)
    is_decided = name in found or any(each.verdict is Verdict.REFUSED for each in found.values())
    has_expired = all(each.valid_until < datetime.now(UTC) for each in batch.commands)
    return None if is_decided or has_expired else sent


def _body(db: Connection, tenant: str, kind: Kind, name: str) -> str | None:
    query = select(pending.c.body).filter_by(tenant=tenant, kind=kind, id=name)
    body: str | None = db.scalar(query)
    return body


def _save(db: Connection, tenant: str, kind: Kind, name: str, body: str) -> None:
    insert = sqlite.insert if db.dialect.name == "sqlite" else postgresql.insert
    row = {"tenant": tenant, "kind": kind, "id": name, "body": body}
    db.execute(insert(pending).values(row).on_conflict_do_nothing())
