"""Handoffs, with their events, attachments, earlier contexts and refusals."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from ...core.authority.refusals import Code, not_found, refuse
from ...core.base import limits
from ...core.base.model import group_in
from ...core.base.periods import Period
from ...core.crypto.attachments import Attachment
from ...core.protocol.events import Created, Event, Revised
from ...core.state import access
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import State
from ...core.views.replies import Attachments, LoggedRefusal, Page, Status, Streamed
from ...core.views.search import Search
from ..db import tables
from ..db.statements import run, scalar
from ..db.tables import events, handoffs, parties
from ..lookups import SqlRecords, parsed
from ..write.appending import last_cursor
from ..write.refusal_log import refusals_of
from .blockers import blocker
from .filters import all_readable, page_from, readable, received_by
from .reader import Paging, Reader, attachment, non_null

_OWN_EVENTS = (events.c.tenant == handoffs.c.tenant) & (events.c.subject == handoffs.c.id)
# Order by number, or SQLite would scan the whole log backwards for the highest cursor.
_LAST_CURSOR = (
    select(events.c.cursor)
    .where(_OWN_EVENTS, events.c.cursor.is_not(None))
    .order_by(events.c.number.desc())
    .limit(1)
)
_WITH_CURSOR = select(handoffs, _LAST_CURSOR.scalar_subquery().label("cursor"))
_ONE = select(handoffs.c.body, _LAST_CURSOR.scalar_subquery()).filter_by(
    tenant=bindparam("tenant"), id=bindparam("id")
)
_IS_PARTY = select(parties.c.handoff).filter_by(
    handoff=bindparam("id"), identity=bindparam("identity")
)
_CURSOR = _ONE.with_only_columns(handoffs.c.id, _LAST_CURSOR.scalar_subquery())
_OFFER_AFTER = (
    select(parties.c.handoff)
    .filter_by(**{it: bindparam(it) for it in ("tenant", "identity", "receives", "state")})
    .join(handoffs)
    .where(_LAST_CURSOR.scalar_subquery() > bindparam("after"))
    .limit(1)
)


def status(db: Connection, reader: Reader, handoff_id: str) -> Status:
    rows = run(db, _ONE, {"tenant": reader.tenant, "id": handoff_id})
    found = _status(db, reader, *rows[0]) if rows else None
    if found is None or not access.may_read(reader.identity, found):
        raise not_found(handoff_id)
    return found


def cursor_of(db: Connection, reader: Reader, handoff_id: str) -> int:
    """Return the `cursor` of a handoff's status, without loading the rest."""
    rows = run(db, _CURSOR, {"tenant": reader.tenant, "id": handoff_id})
    as_party = {"id": handoff_id, "identity": reader.identity.name}
    if rows and (access.reads_every_handoff(reader.identity) or run(db, _IS_PARTY, as_party)):
        return rows[0][1] or 0
    raise not_found(handoff_id)


def has_offer_after(db: Connection, reader: Reader, cursor: int) -> bool:
    """Look among the reader's open offers, so that the log's length does not matter."""
    theirs = {"tenant": reader.tenant, "identity": reader.identity.name, "receives": True}
    return bool(scalar(db, _OFFER_AFTER, theirs | {"state": State.OFFERED.value, "after": cursor}))


def list_handoffs(
    db: Connection,
    reader: Reader,
    /,
    paging: Paging,
    states: Sequence[str],
    period: Period | None = None,
    **equal: str | None,
) -> Page[Status]:
    matching, receiver = all_readable(reader, set(states) or State), equal.get("receiver")
    if receiver and not group_in(receiver):
        matching, equal["receiver"] = received_by(receiver, matching.states), None
    search = Search(period=period or Period())
    rows, cursors = page_from(db, reader, [matching], paging, _WITH_CURSOR, equal, search)
    items = tuple(_status(db, reader, row.body, row.cursor) for row in rows)
    return Page[Status](items=items, **cursors)


def events_after(
    db: Connection, /, reader: Reader, cursor: int, limit: int, **equal: str | None
) -> tuple[list[Streamed], int]:
    """Return the next events of handoffs, and the cursor to resume from."""
    query = (
        select(events.c.cursor, events.c.hash, events.c.body)
        .filter_by(tenant=reader.tenant, **non_null(equal))
        .join(handoffs, handoffs.c.id == events.c.subject)
        .where(events.c.cursor > cursor, readable(reader))
        .order_by(events.c.cursor)
        .limit(limit)
    )
    found = list(map(_streamed, db.execute(query)))
    reached = found[-1].cursor if len(found) == limit else last_cursor(db, reader.tenant)
    return found, max(reached or 0, cursor)


def list_events(db: Connection, reader: Reader, handoff_id: str, paging: Paging) -> Page[Streamed]:
    handoff = status(db, reader, handoff_id)
    query = select(events).filter_by(tenant=reader.tenant, subject=handoff_id)
    query = query.where(events.c.number > min(paging.page or 0, handoff.events))
    found = tuple(map(_streamed, db.execute(query.order_by(events.c.number).limit(paging.limit))))
    last = found[-1].event.number if found else handoff.events
    following = last if last < handoff.events else None
    return Page[Streamed](items=found, next=following, cursor=handoff.cursor)


def attachments(db: Connection, reader: Reader, handoff_id: str) -> Attachments:
    handoff = status(db, reader, handoff_id)
    shown = access.may_read_attachments(reader.identity, handoff)

    def named(digest: str | None) -> Attachment | None:
        return attachment(db, reader, handoff_id, digest) if digest and shown else None

    released = access.may_read_context(reader.identity, handoff)
    return Attachments(
        context=named(handoff.packet.context) if released else None,
        output=named(handoff.output),
        notes=named(handoff.notes),
        evidence=tuple(filter(None, map(named, handoff.evidence))),
        withheld=not shown,
    )


def messages(db: Connection, reader: Reader, handoff_id: str) -> tuple[Attachment, ...]:
    handoff = status(db, reader, handoff_id)
    if not access.may_read_context(reader.identity, handoff):
        detail = "only those who may read its context may read its messages"
        raise refuse(Code.NOT_ALLOWED, detail, "Claim it first, or ask its sender.")
    stored = tables.attachments.c
    size = select(func.sum(func.length(stored.body))).where(stored.digest.in_(handoff.messages))
    size = size.where(stored.tenant == reader.tenant, stored.subject == handoff_id)
    limits.within_bytes("the messages", db.scalar(size) or 0, limits.EXPORT_BYTES)
    return tuple(attachment(db, reader, handoff_id, digest) for digest in handoff.messages)


def context(db: Connection, reader: Reader, handoff_id: str, digest: str) -> Attachment:
    """Return the context with that digest, if the packet or an earlier revision names it."""
    if not access.may_read_earlier_contexts(reader.identity, status(db, reader, handoff_id)):
        detail = "only its sender, principal, approvers, auditors and admins read earlier contexts"
        raise refuse(Code.NOT_ALLOWED, detail, "Ask its sender what changed.")
    page = list_events(db, reader, handoff_id, Paging(limits.EXPORT_EVENTS, None)).items
    packets = (it.event.fact.packet for it in page if isinstance(it.event.fact, Created | Revised))
    if not any(packet.context == digest for packet in packets):
        raise refuse(Code.NOT_FOUND, "no revision names that context", "Check the digest.")
    return attachment(db, reader, handoff_id, digest)


def refusals(db: Connection, reader: Reader, handoff_id: str) -> Page[LoggedRefusal]:
    cursor = status(db, reader, handoff_id).cursor
    logged = tuple(refusals_of(db, reader.tenant, handoff_id))
    return Page[LoggedRefusal](items=logged, next=None, cursor=cursor)


def _streamed(row: Row[*tuple[Any, ...]]) -> Streamed:
    return Streamed(cursor=row.cursor, hash=row.hash, event=Event.model_validate_json(row.body))


def _status(db: Connection, reader: Reader, body: str, cursor: int | None) -> Status:
    handoff = parsed(body, Handoff)
    group = handoff.packet.group if handoff.state is State.CREATED else None
    stored = SqlRecords(db, handoff.tenant)
    members = stored.group(group) if group else ()
    recounted, blocked_by = stored.recounted(handoff), blocker(db, reader, handoff)
    return Status.from_handoff(handoff, cursor or 0, members, recounted, blocked_by)
