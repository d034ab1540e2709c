"""The work record: one job's history across all of its handoffs."""

from sqlalchemy import Connection, select

from ...core.base import limits
from ...core.protocol.events import Event
from ...core.state.action import ActionRecord
from ...core.views.waits import unnamed_wait, wait_of
from ...core.views.work import WorkRecord, work_record
from ..db.tables import actions, events, handoffs, links
from ..lookups import SqlRecords
from .actions import readable_action
from .filters import readable
from .reader import Reader, unknown_work


def work(db: Connection, reader: Reader, work_id: str) -> WorkRecord:
    """Return the record of the handoffs that the reader may see, and summaries of those below."""
    ours, limit = {"tenant": reader.tenant, "work": work_id}, limits.WORK_ITEMS
    matching = select(handoffs.c.id).filter_by(**ours).where(readable(reader))
    found = db.scalars(matching.order_by(handoffs.c.position.desc()).limit(limit + 1)).all()
    if not found:
        raise unknown_work(work_id)
    in_full = set(found[:limit])
    shown, level = set(in_full), set(in_full)
    while level and len(shown) < 2 * limit:
        children = select(links.c.id).where(links.c.parent.in_(level), links.c.id.not_in(shown))
        newest = children.order_by(links.c.position.desc()).limit(2 * limit - len(shown))
        level = set(db.scalars(newest))
        shown |= level

    history = select(*events.c["position", "body"]).filter_by(tenant=reader.tenant)
    rows = db.execute(history.where(events.c.subject.in_(shown)))
    # Sorted here, or SQLite would read all the tenant's events in order to find these.
    in_order = sorted(rows, key=lambda row: row.position)
    may_read = readable_action(reader)
    their_actions = select(actions.c.body).where(actions.c.link.in_(in_full), may_read)
    calls = db.scalars(their_actions.order_by(actions.c.position.desc()).limit(limit + 1)).all()
    waiting = select(actions.c.body, may_read).where(
        actions.c.link.in_(shown), actions.c.waiting_since.is_not(None)
    )
    waits = []
    for body, is_readable in db.execute(waiting.order_by(actions.c.waiting_since).limit(limit)):
        action = SqlRecords(db, reader.tenant).recounted(ActionRecord.model_validate_json(body))
        if wait := wait_of(action) if is_readable else unnamed_wait(action):
            waits.append((action.link, wait))
    return work_record(
        (Event.model_validate_json(row.body) for row in in_order),
        in_full,
        map(ActionRecord.model_validate_json, reversed(calls[:limit])),
        more=max(len(found), len(calls)) > limit or bool(level),
        action_waits=waits,
    )
