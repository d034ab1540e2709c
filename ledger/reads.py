"""What the API reads. Each function takes a `Reader`, and shows only what that one may see."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Row, Select, Table, exists, select, true

from ..core import access
from ..core.attachments import Attachment
from ..core.bundle import Entry, rests_on
from ..core.envelope import Envelope
from ..core.events import Event
from ..core.handoff import Handoff
from ..core.refusals import no_such_handoff
from ..core.registry import Grant, Identity
from ..core.replies import Attachments, LoggedRefusal, Page, Status, Streamed
from ..core.times import stamp
from . import lookups, tables
from .appending import last_position
from .refusal_log import refusals_of
from .tables import commands, events, grants, handoffs, identities, parties


@dataclass(frozen=True)
class Reader:
    tenant: str
    identity: Identity
    valid_until: datetime


@dataclass(frozen=True)
class Paging:
    limit: int
    page: int | None


def status(db: Connection, reader: Reader, handoff_id: str) -> Status:
    query = select(handoffs).filter_by(tenant=reader.tenant, id=handoff_id)
    found = next(map(_status, db.execute(query)), None)
    if found is None or not access.may_read(reader.identity, found):
        raise no_such_handoff(handoff_id)
    return found


def list_handoffs(
    db: Connection, /, reader: Reader, paging: Paging, states: Sequence[str], **equal: str | None
) -> Page[Status]:
    query = select(handoffs).filter_by(**_given(equal)).where(_readable(reader))
    if states:
        query = query.where(handoffs.c.state.in_(states))
    rows, frame = _page(db, reader, handoffs, query, paging)
    return Page[Status](items=tuple(map(_status, rows)), **frame)


def list_identities(
    db: Connection, reader: Reader, paging: Paging, name: str | None
) -> Page[Identity]:
    query = select(identities).filter_by(**_given({"name": name}))
    rows, frame = _page(db, reader, identities, query, paging)
    return Page[Identity](items=tuple(Identity.model_validate_json(r.body) for r in rows), **frame)


def list_grants(
    db: Connection, /, reader: Reader, paging: Paging, live_at: datetime | None, **equal: str | None
) -> Page[Grant]:
    query = select(grants).filter_by(**_given(equal))
    if live_at:
        query = query.where(grants.c.expires > stamp(live_at))
    if not access.oversees(reader.identity):
        name = reader.identity.name
        query = query.where(
            (grants.c.holder == name) | (grants.c.issuer == name) | (grants.c.principal == name)
        )
    rows, frame = _page(db, reader, grants, query, paging)
    return Page[Grant](items=tuple(Grant.model_validate_json(row.body) for row in rows), **frame)


def events_after(
    db: Connection, /, reader: Reader, cursor: int, limit: int, **equal: str | None
) -> tuple[list[Streamed], int]:
    """The next events of handoffs, and the cursor from which to go on."""
    query = (
        select(events.c.position, events.c.hash, events.c.body)
        .filter_by(tenant=reader.tenant, **_given(equal))
        .join(handoffs, handoffs.c.id == events.c.subject)
        .where(events.c.position > cursor, _readable(reader))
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
        query = select(tables.attachments.c.body).filter_by(
            tenant=reader.tenant, handoff=handoff_id, digest=digest
        )
        return Attachment.model_validate_json(db.scalars(query).one()) if digest else None

    released = access.may_read_context(reader.identity, handoff)
    return Attachments(
        context=named(handoff.packet.context) if released else None,
        output=named(handoff.output),
        evidence=tuple(filter(None, map(named, handoff.evidence))),
    )


def refusals(db: Connection, reader: Reader, handoff_id: str) -> Page[LoggedRefusal]:
    cursor = status(db, reader, handoff_id).cursor
    logged = tuple(refusals_of(db, reader.tenant, handoff_id))
    return Page[LoggedRefusal](items=logged, next=None, cursor=cursor)


def bundle_parts(
    db: Connection, reader: Reader, handoff_id: str
) -> tuple[tuple[Entry, ...], Envelope | None]:
    """The handoff's entries with all that they rest on, and its receipt."""
    status(db, reader, handoff_id)
    with_commands = select(events.c.position, events.c.body, commands.c.envelope).outerjoin(
        commands, (commands.c.tenant == events.c.tenant) & (commands.c.digest == events.c.command)
    )
    found: dict[int, tuple[str | None, Event]] = {}
    wanted, seen = {handoff_id}, set()
    while wanted:
        seen |= wanted
        query = with_commands.where(events.c.tenant == reader.tenant, events.c.subject.in_(wanted))
        for position, body, envelope in db.execute(query):
            found[position] = (envelope, Event.model_validate_json(body))
        wanted = {subject for _, event in found.values() for subject in rests_on(event)} - seen
    entries = tuple(
        Entry(
            command=Envelope.model_validate_json(envelope) if envelope else None,
            events=tuple(event for _, event in group),
        )
        for envelope, group in groupby(map(found.__getitem__, sorted(found)), lambda row: row[0])
    )
    return entries, lookups.receipt(db, handoff_id)


def _status(row: Row[Any]) -> Status:
    return Status.showing(Handoff.model_validate_json(row.body), row.cursor)


def _readable(reader: Reader) -> ColumnElement[bool]:
    """`access.may_read` as SQL: `parties` holds each handoff's cast."""
    if access.reads_every_handoff(reader.identity):
        return true()
    return exists().where(
        parties.c.handoff == handoffs.c.id, parties.c.identity == reader.identity.name
    )


def _page(
    db: Connection, reader: Reader, table: Table, query: Select[Any], paging: Paging
) -> tuple[Sequence[Row[Any]], dict[str, Any]]:
    """Newest first. Paging by position never skips or repeats a row while others are added."""
    position: Column[int] = table.c.position
    query = query.where(table.c.tenant == reader.tenant).order_by(position.desc())
    if paging.page is not None:
        query = query.where(position <= paging.page)
    rows = db.execute(query.limit(paging.limit + 1)).all()
    following = rows[paging.limit].position if len(rows) > paging.limit else None
    return rows[: paging.limit], {"next": following, "cursor": last_position(db, reader.tenant)}


def _given(filters: dict[str, str | None]) -> dict[str, str]:
    return {column: value for column, value in filters.items() if value is not None}
