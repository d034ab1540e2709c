"""Reading actions."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from ...core.base.model import ActionId, Digest
from ...core.state.action import ActionRecord
from ...core.views.replies import ActionAttachments, DeliveryStatus, Page
from ...ledger import read
from ...ledger.feed import subject_topic
from ...ledger.read.reader import reader_for
from ..auth import TheReader, TheReading
from ..queries import ActionQuery, ActionsQuery
from ..responses import documented, reply
from ..service import TheService
from .stream import is_woken

router = APIRouter(prefix="/v1/actions", tags=["Actions"], responses=documented(404))


@router.get("", response_model=Page[ActionRecord])
async def list_actions(reading: TheReading, query: Annotated[ActionsQuery, Query()]) -> Response:
    """List the actions that you may see, newest first."""
    filters = (query.state, query.under, query.period)
    return await reading.reply(read.actions.list_actions, query.paging, *filters)


@router.get("/{action}", response_model=ActionRecord)
async def get_action(
    action: ActionId,
    request: Request,
    reader: TheReader,
    service: TheService,
    query: Annotated[ActionQuery, Query()],
) -> Response:
    """Get an action. With `unless`, wait until it has left that state."""
    if not (query.unless and query.wait):
        return reply(await service.ledger.read(read.actions.action, reader, action))

    def read_action(db: Connection) -> ActionRecord:
        return read.actions.action(db, reader_for(db, reader.token), action)

    deadline, may_wait = time.monotonic() + query.wait, True
    topics = ((reader.tenant, action), subject_topic(reader.tenant, action))
    with service.streams.holding(reader), service.ledger.wakeups.watch(*topics) as watch:
        async with service.feed.following(reader.tenant):
            while True:
                found = await service.ledger.read(read_action)
                if found.state != query.unless or not may_wait:
                    return reply(found)
                may_wait = await is_woken(request, service, watch, deadline)


@router.get("/{action}/attachments", response_model=ActionAttachments, responses=documented(410))
async def get_action_attachments(action: ActionId, reading: TheReading) -> Response:
    """Get an action's exact arguments and its recorded result."""
    return await reading.reply(read.actions.action_attachments, action)


@router.get("/{action}/delivery", response_model=DeliveryStatus)
async def get_action_delivery(
    action: ActionId, reading: TheReading, conversation: Digest | None = None
) -> Response:
    """Tell a guard whether the same call again, in this conversation, is a repeat or a retry."""
    return await reading.reply(read.actions.delivery_status, action, conversation)
