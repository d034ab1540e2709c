"""Pending work across all tenants, and data left from version 1 of the rules."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, or_, select

from ..core.base.ids import erasure_subject
from ..core.protocol.events import Event
from ..core.state.lifecycle import OPEN
from . import audit_log
from .db.tables import events, handoffs, outbox_entries, tenants

# Filter by tenant too, because the index starts with that column.
_OPEN = (handoffs.c.tenant.in_(select(tenants.c.name)), handoffs.c.state.in_(OPEN))
_CREATIONS = select(*handoffs.c["id", "created"]).join(
    events,
    (events.c.tenant == handoffs.c.tenant)
    & (events.c.subject == handoffs.c.id)
    & (events.c.number == 1),
)


class Backlog(NamedTuple):
    """Pending work. Each time is that of the oldest item."""

    open: dict[str, tuple[int, datetime]]
    """The count and the oldest last change, by state."""
    oldest_undispatched: datetime | None
    oldest_unlogged: datetime | None


def open_handoffs(db: Connection) -> list[tuple[str, str, datetime]]:
    rows = db.execute(select(*handoffs.c["id", "state", "updated"]).where(*_OPEN))
    return [(name, state, datetime.fromisoformat(updated)) for name, state, updated in rows]


def open_counts(db: Connection) -> dict[str, int]:
    counts = select(handoffs.c.state, func.count()).where(*_OPEN).group_by(handoffs.c.state)
    return dict(db.execute(counts).all())


def began_under_version_1(db: Connection) -> bool:
    """Return whether any tenant's first event was decided under version 1 of the rules."""
    own = select(events.c.rules).where(events.c.tenant == tenants.c.name)
    first = own.order_by(events.c.position).limit(1).scalar_subquery()
    return db.scalar(select(tenants.c.name).where(first == 1).limit(1)) is not None


def created_since_version_1(db: Connection) -> dict[str, datetime]:
    """Return the creation times of the open handoffs that were created under later rules."""
    rows = db.execute(_CREATIONS.where(*_OPEN, events.c.rules > 1))
    return {name: datetime.fromisoformat(created) for name, created in rows}


def erased_handoffs(db: Connection) -> set[str]:
    subject, prefix = events.c.subject, erasure_subject("")
    in_range = subject.between(erasure_subject("h"), erasure_subject("i"))  # which uses the index
    query = select(subject).where(events.c.tenant.in_(select(tenants.c.name)), in_range)
    return {each.removeprefix(prefix) for each in db.scalars(query)}


def backlog(db: Connection) -> Backlog:
    states = select(handoffs.c.state, func.count(), func.min(handoffs.c.updated)).where(*_OPEN)
    undispatched = select(events.c.body).join(
        outbox_entries,
        (outbox_entries.c.tenant == events.c.tenant)
        & (outbox_entries.c.position == events.c.position),
    )
    unlogged = (_oldest_unlogged(db, tenant) for tenant in audit_log.lagging_tenants(db))
    rows = db.execute(states.group_by(handoffs.c.state))
    by_state = {state: (count, datetime.fromisoformat(updated)) for state, count, updated in rows}
    return Backlog(by_state, _oldest(db, undispatched), min(filter(None, unlogged), default=None))


def _oldest_unlogged(db: Connection, tenant: str) -> datetime | None:
    size = audit_log.latest_checkpoint(db, tenant).size
    late = or_(events.c.cursor.is_(None), events.c.cursor > size)
    return _oldest(db, select(events.c.body).filter_by(tenant=tenant).where(late))


def _oldest(db: Connection, bodies: Select[Any]) -> datetime | None:
    body = db.scalar(bodies.order_by(events.c.position).limit(1))
    return Event.model_validate_json(body).at if body else None
