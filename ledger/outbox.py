"""The outbox: subjects that a worker must re-evaluate, though no command came for them.

An entry is written in the commit that causes it, so none is lost. Safety never depends on it: every
command checks its own chain and the policy.
"""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ClauseElement, Connection, Select, Text, bindparam, select

from ..core.base.times import to_iso
from ..core.state.action import UNRESERVED
from ..core.state.lifecycle import WAITING
from .db.statements import add, run, scalar
from .db.tables import actions, dependents, destinations, grants, handoffs, links, outbox_entries
from .db.wakeups import OUTBOX_TOPIC, announce

NOTICE = "notice"
"""The subject of an entry that sends notices for the event at its position."""

_TENANT = bindparam("of", type_=Text)
_ANY_DESTINATION = select(destinations.c.name).filter_by(tenant=bindparam("tenant")).limit(1)


class Job(NamedTuple):
    tenant: str
    subject: str
    position: int | None = None
    """The position of the outbox entry, or None if the job comes from a deadline."""


def _insert_from(subjects: Select[Any]) -> ClauseElement:
    rows = subjects.add_columns(_TENANT, bindparam("at", type_=BigInteger))
    statement = outbox_entries.insert().from_select(["subject", "tenant", "position"], rows)
    return statement.returning(outbox_entries.c.subject)


_LINK = bindparam("link", type_=Text)
_UNRESERVED = select(actions.c.id).where(
    actions.c.tenant == _TENANT, actions.c.state.in_(UNRESERVED)
)
_ITSELF = _insert_from(select(links.c.id).filter_by(id=_LINK))
_CHILDREN = _insert_from(select(links.c.id).filter_by(parent=_LINK, is_open=True))
_LINK_ACTIONS = _insert_from(_UNRESERVED.filter_by(link=_LINK))
_ALL_ACTIONS = _insert_from(_UNRESERVED)
_DEPENDENTS = _insert_from(
    select(dependents.c.subject).filter_by(tenant=_TENANT, dependency=bindparam("revoked"))
)
_WAITING = _insert_from(
    select(handoffs.c.id).where(handoffs.c.tenant == _TENANT, handoffs.c.state.in_(WAITING))
)


def enqueue_children(db: Connection, tenant: str, position: int, link: str) -> None:
    """Enqueue the children and actions of a link that has ended. Each child enqueues its own."""
    _enqueue(db, (_CHILDREN, _LINK_ACTIONS), of=tenant, at=position, link=link)


def enqueue_link(db: Connection, tenant: str, position: int, link: str) -> None:
    _enqueue(db, (_ITSELF,), of=tenant, at=position, link=link)


def enqueue_waiting(db: Connection, tenant: str, position: int) -> None:
    """Enqueue the handoffs and actions that a change of policy may affect."""
    _enqueue(db, (_WAITING, _ALL_ACTIONS), of=tenant, at=position)


def enqueue_notice(db: Connection, tenant: str, position: int) -> None:
    if scalar(db, _ANY_DESTINATION, {"tenant": tenant}):
        add(db, outbox_entries, {"tenant": tenant, "position": position, "subject": NOTICE})
        announce(db, OUTBOX_TOPIC)


def enqueue_dependents(db: Connection, tenant: str, position: int, revoked: str) -> None:
    """Enqueue the open links that depend on a revoked identity or key."""
    _enqueue(db, (_DEPENDENTS,), of=tenant, at=position, revoked=revoked)


def due_jobs(db: Connection, now: datetime, limit: int) -> list[Job]:
    """Return outbox entries, and grants and actions that are due. Handoffs use workflow timers."""
    due = to_iso(now)
    columns = outbox_entries.c["tenant", "subject", "position"]
    entries = select(*columns).order_by(columns.position)
    queries: tuple[Select[*tuple[Any, ...]], ...] = (
        entries.where(outbox_entries.c.subject != NOTICE),
        entries.where(outbox_entries.c.subject == NOTICE),  # separate, to delay no revocation
        select(grants.c.tenant, grants.c.id).filter_by(state="live").where(grants.c.expires <= due),
        select(actions.c.tenant, actions.c.id).where(actions.c.due <= due),
    )
    return [Job(*row) for query in queries for row in db.execute(query.limit(limit))]


def delete_jobs(db: Connection, done: list[Job]) -> None:
    for job in sorted(each for each in done if each.position):
        db.execute(outbox_entries.delete().filter_by(**job._asdict()))


def _enqueue(db: Connection, statements: tuple[ClauseElement, ...], **given: object) -> None:
    for statement in statements:
        if run(db, statement, given):
            announce(db, OUTBOX_TOPIC)
