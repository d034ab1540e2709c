"""The event stream, as server-sent events."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from ...core.authority.refusals import Refused
from ...core.views.replies import Streamed
from ...ledger import LedgerError, read
from ...ledger.read.reader import reader_for
from ..auth import TheReader
from ..queries import Cursor, StreamQuery
from ..responses import documented
from ..service import TheService

router = APIRouter(tags=["Handoffs"], responses=documented())

_BATCH_SIZE = 100


@router.get("/v1/events", response_class=EventSourceResponse)
async def follow_events(
    reader: TheReader,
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

    def read_next(db: Connection) -> tuple[list[Streamed], int]:
        current = reader_for(db, reader.token)
        return read.handoffs.events_after(db, current, cursor, _BATCH_SIZE, **only)

    topic = (reader.tenant, query.handoff) if query.handoff else (reader.tenant,)
    with service.ledger.wakeups.watch(topic) as watch:
        while not service.closing and datetime.now(UTC) <= reader.valid_until:
            try:
                found, cursor = await service.ledger.read(read_next)
            except (LedgerError, Refused):
                return  # too late for a status; the client gets it when it resumes
            for each in found:
                yield ServerSentEvent(raw_data=each.text(), id=str(each.cursor))
            if len(found) < _BATCH_SIZE:
                await watch.change()
