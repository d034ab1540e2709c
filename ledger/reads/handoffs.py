"""Handoffs, with their events, attachments and refusals."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, exists, select, true

from ...core import access
from ...core.attachments import Attachment
from ...core.events import Event
from ...core.handoff import Handoff
from ...core.refusals import not_found
from ...core.replies import Attachments, LoggedRefusal, Page, Status, Streamed
from ..appending import last_position
from ..refusal_log import refusals_of
from ..tables import events, handoffs, parties
from .reader import Paging, Reader, attachment, given, page_of


def status(db: Connection, reader: Reader, handoff_id: str) -> Status:
    query = select(handoffs).filter_by(tenant=reader.tenant, id=handoff_id)
    found = next(map(_status, db.execute(query)), None)
    if found is None or not access.may_read(reader.identity, found):
        raise not_found(handoff_id)
    return found


def list_handoffs(
    db: Connection, /, reader: Reader, paging: Paging, states: Sequence[str], **equal: str | None
) -> Page[Status]:
    query = select(handoffs).filter_by(**given(equal)).where(readable(reader))
    if states:
        query = query.where(handoffs.c.state.in_(states))
    rows, frame = page_of(db, reader, handoffs, query, paging)
    return Page[Status](items=tuple(map(_status, rows)), **frame)


def events_after(
    db: Connection, /, reader: Reader, cursor: int, limit: int, **equal: str | None
) -> tuple[list[Streamed], int]:
    """The next events of handoffs, and the cursor from which to go on."""
    query = (
        select(events.c.position, events.c.hash, events.c.body)
        .filter_by(tenant=reader.tenant, **given(equal))
        .join(handoffs, handoffs.c.id == events.c.subject)
        .where(events.c.position > cursor, readable(reader))
        .order_by(events.c.position)
        .limit(limit)
    )
    found = [
        Streamed(cursor=row.position, hash=row.hash, event=Event.model_validate_json(row.body))
        for row in db.execute(query)
    ]
    reached = found[-1].cursor if len(found) == limit else last_position(db, reader.tenant)
    return found, max(reached, cursor)


def list_events(db: Connection, reader: Reader, handoff_id: str, paging: Paging) -> Page[Streamed]:
    last = status(db, reader, handoff_id).cursor
    found, cursor = events_after(db, reader, paging.page or 0, paging.limit, subject=handoff_id)
    return Page[Streamed](items=tuple(found), next=cursor if cursor < last else None, cursor=cursor)


def attachments(db: Connection, reader: Reader, handoff_id: str) -> Attachments:
    handoff = status(db, reader, handoff_id)

    def named(digest: str | None) -> Attachment | None:
        return attachment(db, reader, handoff_id, digest) if digest else None

    released = access.may_read_context(reader.identity, handoff)
    return Attachments(
        context=named(handoff.packet.context) if released else None,
        output=named(handoff.output),
        notes=named(handoff.notes),
        evidence=tuple(filter(None, map(named, handoff.evidence))),
    )


def refusals(db: Connection, reader: Reader, handoff_id: str) -> Page[LoggedRefusal]:
    cursor = status(db, reader, handoff_id).cursor
    logged = tuple(refusals_of(db, reader.tenant, handoff_id))
    return Page[LoggedRefusal](items=logged, next=None, cursor=cursor)


def _status(row: Row[Any]) -> Status:
    return Status.showing(Handoff.model_validate_json(row.body), row.cursor)


def readable(reader: Reader) -> ColumnElement[bool]:
    """`access.may_read` as SQL: `parties` holds each handoff's cast."""
    if access.reads_every_handoff(reader.identity):
        return true()
    return exists().where(
        parties.c.handoff == handoffs.c.id, parties.c.identity == reader.identity.name
    )
