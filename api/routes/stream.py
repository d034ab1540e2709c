"""The event stream, as server-sent events."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from ...core.authority.refusals import Refused
from ...core.base.ids import identity_subject
from ...core.state import access
from ...core.views.replies import Streamed
from ...ledger import LedgerError, read
from ...ledger.db.wakeups import Topic, Watch
from ...ledger.feed import EVERYONE, events_topic, subject_topic
from ...ledger.read.reader import Reader, reader_for
from ..auth import TheReader
from ..queries import Cursor, StreamQuery
from ..responses import documented
from ..service import Service, TheService

router = APIRouter(tags=["Handoffs"], responses=documented())

_BATCH_SIZE = 100
_EVENTS_AN_ITEM = 10  # sending this many costs about as much as reading one watched item
_DISCONNECT_CHECK = 2  # seconds


async def _stream_reader(reader: TheReader, service: TheService) -> AsyncIterator[Reader]:
    with service.streams.holding(reader):
        yield reader


StreamReader = Annotated[Reader, Depends(_stream_reader)]
"""The authenticated reader, who holds one of its streams until the response has ended."""


def seconds_left(service: Service, reader: Reader) -> float:
    """Return how long a stream may stay open: until its token expires, or the service stops."""
    left = (reader.valid_until - datetime.now(UTC)).total_seconds()
    return 0 if service.closing else max(left, 0)


async def is_woken(request: Request, service: Service, watch: Watch, deadline: float) -> bool:
    """Wait in a long poll. One that its client has left must soon stop counting as a stream."""
    while not service.closing and (left := deadline - time.monotonic()) > 0:
        if await watch.notified(min(left, _DISCONNECT_CHECK)):
            return True
        if await request.is_disconnected():
            break
    return False


@router.get("/v1/events", response_class=EventSourceResponse)
async def follow_events(
    reader: StreamReader,
    service: TheService,
    query: Annotated[StreamQuery, Query()],
    last_event_id: Annotated[Cursor | None, Header()] = None,
) -> AsyncIterator[ServerSentEvent]:
    """Stream the events of the handoffs that you may see, in log order, and then each new one.

    An event's `data` is a `Streamed` and its `id` is its cursor. The stream ends when the token
    expires. Resume with `after` or `Last-Event-ID`, and nothing is missed or sent twice.
    """
    cursor = query.after if last_event_id is None else last_event_id
    only = {"subject": query.handoff, "type": query.type}
    found: list[Streamed] = []

    def read_next(db: Connection) -> tuple[Reader, list[Streamed], int]:
        current = reader_for(db, reader.token)
        return current, *read.handoffs.events_after(db, current, cursor, _BATCH_SIZE, **only)

    with suppress(LedgerError, Refused):  # too late for a status; the client gets it on resuming
        async with service.feed.following(reader.tenant):
            while seconds_left(service, reader):
                with service.ledger.wakeups.watch(*(topics := _topics(reader, query))) as watch:
                    while seconds_left(service, reader):
                        await service.streams.pace(reader, 1 + len(found) // _EVENTS_AN_ITEM)
                        reader, found, cursor = await service.ledger.read(read_next)
                        for each in found:
                            yield ServerSentEvent(raw_data=each.text(), id=str(each.cursor))
                        if topics != _topics(reader, query):
                            break  # its roles have changed
                        if len(found) < _BATCH_SIZE:
                            cursor = max(cursor, await _next_event(service, reader, watch) - 1)


async def _next_event(service: Service, reader: Reader, watch: Watch) -> int:
    """Wait for an event that concerns the stream, and return its cursor, or 0 at the end."""
    while left := seconds_left(service, reader):
        if woken := await watch.notified(left):
            return min(woken.values())
    return 0


def _topics(reader: Reader, query: StreamQuery) -> set[Topic]:
    """Return the topics of the events to send, and of changes to what the reader may see."""
    tenant, name = reader.tenant, reader.identity.name
    if query.handoff:
        events = subject_topic(tenant, query.handoff)
    else:
        whose = EVERYONE if access.reads_every_handoff(reader.identity) else name
        events = events_topic(tenant, whose, query.type)
    return {events, subject_topic(tenant, identity_subject(name))}
