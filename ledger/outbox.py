"""Which subjects must be looked at again, though no command came for them.

A nudge is written in the commit that causes it, so none is lost. Nothing waits on it for safety:
every command checks its whole chain and the policy for itself.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    Connection,
    Select,
    Text,
    bindparam,
    delete,
    insert,
    select,
)

from ..core.base.times import stamp
from ..core.state.action import UNRESERVED
from ..core.state.lifecycle import WAITING
from ..core.terms.chains import LinkState
from .db.statements import run, scalar
from .db.tables import actions, destinations, grants, handoffs, links, nudges
from .db.wakeups import NUDGES, announce

NOTICE = "notice"
"""In place of a subject: people are to be told of the event at that position."""

_TENANT = bindparam("of", type_=Text)
_ANY_DESTINATION = select(destinations.c.name).filter_by(tenant=bindparam("tenant")).limit(1)


class Errand(NamedTuple):
    tenant: str
    subject: str
    position: int | None = None
    """Of its nudge. A deadline has none."""


def _adding(subjects: Select[Any]) -> ClauseElement:
    given = _TENANT, bindparam("at", type_=BigInteger)
    adding = insert(nudges).from_select(
        ["subject", "tenant", "position"], subjects.add_columns(*given)
    )
    return adding.returning(nudges.c.subject)


_LINK = bindparam("link", type_=Text)
_UNRESERVED = select(actions.c.id).where(
    actions.c.tenant == _TENANT, actions.c.state.in_(UNRESERVED)
)
_ITSELF = _adding(select(links.c.id).filter_by(id=_LINK))
_CHILDREN = _adding(select(links.c.id).filter_by(parent=_LINK, is_open=True))
_ITS_ACTIONS = _adding(_UNRESERVED.filter_by(link=_LINK))
_ALL_ACTIONS = _adding(_UNRESERVED)
_WAITING = _adding(
    select(handoffs.c.id).where(handoffs.c.tenant == _TENANT, handoffs.c.state.in_(WAITING))
)


def nudge_below(db: Connection, tenant: str, position: int, link: str) -> None:
    """Its authority is over. Each child that ends nudges its own."""
    _nudge(db, (_CHILDREN, _ITS_ACTIONS), of=tenant, at=position, link=link)


def nudge_itself(db: Connection, tenant: str, position: int, link: str) -> None:
    _nudge(db, (_ITSELF,), of=tenant, at=position, link=link)


def nudge_waiting(db: Connection, tenant: str, position: int) -> None:
    """The policy has changed."""
    _nudge(db, (_WAITING, _ALL_ACTIONS), of=tenant, at=position)


def nudge_destinations(db: Connection, tenant: str, position: int) -> None:
    if scalar(db, _ANY_DESTINATION, {"tenant": tenant}):
        db.execute(insert(nudges), {"tenant": tenant, "position": position, "subject": NOTICE})
        announce(db, NUDGES)


def nudge_resting_on(db: Connection, tenant: str, position: int, revoked: Collection[str]) -> None:
    bodies = db.scalars(select(links.c.body).filter_by(tenant=tenant, is_open=True))
    rows = [
        {"tenant": tenant, "position": position, "subject": link.id}
        for link in map(LinkState.model_validate_json, bodies)
        if any(support in revoked for support in link.supports)
    ]
    if rows:
        db.execute(insert(nudges), rows)
        announce(db, NUDGES)


def errands(db: Connection, now: datetime, limit: int) -> list[Errand]:
    """A handoff's deadline is its workflow's timer. Grants and actions have theirs here."""
    due = stamp(now)
    nudged = select(*nudges.c["tenant", "subject", "position"]).order_by(nudges.c.position)
    queries: tuple[Select[*tuple[Any, ...]], ...] = (
        nudged.where(nudges.c.subject != NOTICE),
        nudged.where(nudges.c.subject == NOTICE),  # apart, so that none can hold a revocation up
        select(grants.c.tenant, grants.c.id).filter_by(state="live").where(grants.c.expires <= due),
        select(actions.c.tenant, actions.c.id).where(actions.c.due <= due),
    )
    return [Errand(*row) for query in queries for row in db.execute(query.limit(limit))]


def cross_off(db: Connection, done: list[Errand]) -> None:
    for errand in sorted(each for each in done if each.position):
        db.execute(delete(nudges).filter_by(**errand._asdict()))


def _nudge(db: Connection, statements: tuple[ClauseElement, ...], **given: object) -> None:
    for statement in statements:
        if run(db, statement, given):
            announce(db, NUDGES)
