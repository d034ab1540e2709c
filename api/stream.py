"""The event stream, as server-sent events."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent

from ..core import limits
from ..core.model import HandoffId, Label
from ..ledger import LedgerError, reads
from .auth import TheReader
from .responses import documented
from .service import TheService

router = APIRouter(tags=["Reading"], responses=documented())

_AT_ONCE = 100


@router.get("/v1/events", response_class=EventSourceResponse)
async def follow_events(
    reader: TheReader,
    service: TheService,
    after: Annotated[int, Query(ge=0, le=limits.LARGEST_INTEGER, description="A cursor.")] = 0,
    handoff: HandoffId | None = None,
    kind: Annotated[Label | None, Query(alias="type", description="Such as `offered`.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=limits.LARGEST_INTEGER)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """Every event of the handoffs that you may see, in commit order, and then each new one.

    An event's `data` is a `Streamed` and its `id` is its cursor. The stream ends when the token
    does; resume with `after` or `Last-Event-ID`, and nothing is missed or sent twice.
    """
    cursor = after if last_event_id is None else last_event_id
    with service.ledger.wakeups.watch(reader.tenant, handoff) as watch:
        while not service.closing and datetime.now(UTC) <= reader.valid_until:
            try:
                found, cursor = await service.ledger.read(
                    reads.events_after, reader, cursor, _AT_ONCE, subject=handoff, type=kind
                )
            except LedgerError:
                return  # too late for a status; the client gets the 503 when it resumes
            for each in found:
                yield ServerSentEvent(raw_data=each.text(), id=str(each.cursor))
            if len(found) < _AT_ONCE:
                await watch.change()
