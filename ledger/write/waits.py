"""The columns from which waits are listed. They are null for what has ended, or is blocked."""

from datetime import datetime

from sqlalchemy import Connection, Text, bindparam, case, exists, null, or_, select, update

from ...core.base.ids import is_handoff
from ...core.base.times import to_iso
from ...core.state.action import ActionRecord
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import LIVE, State
from ...core.views.waits import wait_of
from ..db.statements import run
from ..db.tables import actions, dependents, handoffs, links
from ..lookups import SqlRecords
from .dependents import vote_of

_THIS = bindparam("this", type_=Text)
_IS_BLOCKED = or_(
    exists().where(links.c.parent == _THIS, links.c.is_open.is_(True)),
    exists().where(actions.c.link == _THIS, actions.c.waiting_since.is_not(None)),
)
_PROGRESS = (
    update(handoffs)
    .where(handoffs.c.id == _THIS, or_(*(handoffs.c.state == state.value for state in LIVE)))
    .values(waiting_since=case((_IS_BLOCKED, null()), else_=bindparam("at", type_=Text)))
)


def wait_columns(stored: SqlRecords, subject: Handoff | ActionRecord) -> dict[str, object]:
    wait = wait_of(stored.recounted(subject))
    row = {"waits_for": wait and wait.who, "waiting_since": wait and to_iso(wait.since)}
    if isinstance(subject, Handoff):
        return {**row, "is_started": subject.state is State.STARTED}
    amount = subject.terms.amount
    return {**row, "amount": amount and amount.minor_units, "currency": amount and amount.currency}


def note_progress(db: Connection, link: str, at: datetime) -> None:
    """Restart a running handoff's wait, or clear it while a child or an action blocks it."""
    if is_handoff(link):
        run(db, _PROGRESS, {"this": link, "at": to_iso(at)})


def recount_waits(stored: SqlRecords, voter: str) -> None:
    """Update the waits in which a changed identity's vote may have ceased or begun to count."""
    voted = select(dependents.c.subject).filter_by(tenant=stored.tenant, dependency=vote_of(voter))
    for name in stored.db.scalars(voted).all():
        subject = stored.subject(name)
        assert isinstance(subject, Handoff | ActionRecord), "only these get votes"
        table = handoffs if is_handoff(name) else actions
        stored.db.execute(update(table).filter_by(id=name).values(wait_columns(stored, subject)))
