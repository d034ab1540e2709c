"""The handoffs and actions that an approver has chosen to decide on together."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from sqlalchemy import Connection, select

from ...core.authority.refusals import Code, Refusal, Refused
from ...core.base import limits
from ...core.base.ids import is_action
from ...core.state.action import UNRESERVED, ActionRecord
from ...core.state.lifecycle import State
from ...core.views.offers import refusal_of
from ...core.views.replies import Status
from ...core.views.review import ToReview, approval_verb, denial_verb, require_selection
from ..db import tables
from ..lookups import SqlRecords
from .actions import action
from .filters import readable
from .handoffs import status
from .reader import Reader, unknown_work


def to_review(db: Connection, reader: Reader, ids: Sequence[str], work: str | None) -> ToReview:
    """Return those of `ids` that the reader may decide on, or the oldest such of the `work`."""
    named = require_selection(ids, work)
    stored, now = SqlRecords(db, reader.tenant), datetime.now(UTC)
    me, key = reader.identity, reader.token.signer_key
    found: list[Status | ActionRecord] = []
    deny_only: dict[str, Refusal] = {}
    left_out: dict[str, Refusal] = {}
    for name in _undecided(db, reader, work) if work else named:
        try:
            subject = action(db, reader, name) if is_action(name) else status(db, reader, name)
        except Refused as error:
            if not work:  # otherwise the reader does not know this id
                left_out[name] = error.refusal
            continue
        if refusal := refusal_of(me, approval_verb(subject), subject, now, stored, key):
            if refusal_of(me, denial_verb(subject), subject, now, stored, key):
                left_out[name] = _for_either_decision(refusal, subject)
                continue
            deny_only[name] = refusal
        found.append(subject)
        if len(found) - len(deny_only) > limits.REVIEW_ITEMS:
            break
    # Those that can be approved come first, or the others could fill every review of the work.
    shown = sorted(found, key=lambda it: it.id in deny_only)[: limits.REVIEW_ITEMS]
    return ToReview(
        handoffs=tuple(it for it in shown if isinstance(it, Status)),
        actions=tuple(it for it in shown if isinstance(it, ActionRecord)),
        deny_only={it.id: deny_only[it.id] for it in shown if it.id in deny_only},
        left_out={} if work and found else dict(islice(left_out.items(), limits.REVIEW_ITEMS)),
        more=len(found) > len(shown),
    )


def has_more_waiting(db: Connection, reader: Reader, handoff: Status) -> bool:
    """Return whether another handoff of the same work needs approval. The reader is an approver."""
    same = {"tenant": reader.tenant, "work": handoff.packet.work, "state": State.CREATED}
    others = select(tables.handoffs.c.id).filter_by(**same).where(readable(reader))
    return db.scalar(others.where(tables.handoffs.c.id != handoff.id).limit(1)) is not None


def _for_either_decision(refusal: Refusal, subject: Status | ActionRecord) -> Refusal:
    if refusal.code != Code.WRONG_STATE:
        return refusal
    return refusal.replace(detail=f"it is {subject.state}, and waits for no decision")


def _undecided(db: Connection, reader: Reader, work: str) -> Iterator[str]:
    handoffs, actions = tables.handoffs, tables.actions
    ours = select(handoffs.c.id).filter_by(tenant=reader.tenant, work=work).where(readable(reader))
    if db.scalar(ours.limit(1)) is None:
        raise unknown_work(work)
    yield from db.scalars(ours.filter_by(state=State.CREATED).order_by(handoffs.c.position)).all()
    # An approved action is waiting again if one of its votes no longer counts.
    waiting = select(actions.c.id).filter_by(tenant=reader.tenant)
    waiting = waiting.where(actions.c.state.in_(UNRESERVED), actions.c.link.in_(ours))
    yield from db.scalars(waiting.order_by(actions.c.position)).all()
