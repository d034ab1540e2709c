"""The inbox, and the long poll that tells every page when something has changed."""

import time
from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...api.routes.stream import is_woken
from ...core.base.errors import InvalidInput
from ...core.base.periods import Period
from ...core.state import access
from ...core.state.action import ActionRecord, ActionState
from ...core.state.lifecycle import State
from ...core.views.offers import key_refusal
from ...core.views.search import SEARCH_LENGTH, Search, SearchText
from ...ledger import read
from ...ledger.feed import EVERYONE, page_topic, page_topics, registry_topic, topics_after
from ...ledger.lookups import SqlRecords
from ...ledger.read import Paging, Reader, inbox
from ...ledger.read.inbox import Box
from ...ledger.write.appending import last_cursor
from ..forms import QueryText
from ..rendering import render
from ..request_context import RequestDep
from .handoffs import none_if_gone

router = APIRouter()

_PAGE_SIZE = 25
_ESCALATIONS_SHOWN = 3  # above the first page of the waiting list
_MAX_COUNT = 99
_MAX_WAIT = 25  # seconds; then the page is refreshed anyway, to update its times


class _Query(BaseModel):
    box: Box | None = None
    q: SearchText = ""
    sender: QueryText = ""
    receiver: QueryText = ""
    approver: QueryText = ""
    state: State | ActionState | Literal[""] = ""
    since: QueryText = ""
    until: QueryText = ""
    page: Cursor | None = None

    @property
    def filters(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"box", "page"})

    def search(self) -> Search:
        ends = (self.since.strip() or None, self.until.strip() or None)
        period = Period.of(*ends, datetime.now(UTC))
        return Search(self.q, self.sender, self.receiver, self.approver, self.state, period)

    def link(self, **changes: object) -> str:
        is_default = self.box is Box.WAITING and not self.filters
        given = {"box": None if is_default else self.box} | self.filters | changes
        return "?" + urlencode({name: value for name, value in given.items() if value})


@router.get("/")
async def show_inbox(
    request: Request, req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    box = query.box = query.box or (Box.ALL if query.filters else Box.WAITING)
    try:
        search, mistake = query.search(), None
    except InvalidInput as error:
        search, mistake = None, str(error)
    # The lab's scripts work for another principal, and would bury the visitor's own handoffs.
    principal = req.sandbox.visitor if req.sandbox else None

    def load(db: Connection, reader: Reader) -> dict[str, object]:
        def items(box: Box, search: Search, paging: Paging) -> list[inbox.Item]:
            return inbox.items(db, reader, box, search, paging, principal)

        counted = {
            each: items(each, Search(), Paging(_MAX_COUNT, None))
            for each in (Box.WAITING, Box.ESCALATED)
        }
        is_first_screen = box is Box.WAITING and not query.filters and query.page is None
        if is_first_screen:
            found = counted[box]
        else:
            found = items(box, search, Paging(_PAGE_SIZE, query.page)) if search else []
        escalated = counted[Box.ESCALATED] if is_first_screen else []
        records = SqlRecords(db, reader.tenant)
        links = [it.link for _, it in found[:_PAGE_SIZE] if isinstance(it, ActionRecord)]
        return {
            "attachments": {
                it.id: none_if_gone(read.actions.action_attachments, db, reader, it.id)
                for _, it in found[:_PAGE_SIZE]
                if box is Box.WAITING and it.state == ActionState.UNKNOWN
            },
            "goals": inbox.goals_of(db, reader, links) if links else {},
            "found": inbox.page(db, reader, found, _PAGE_SIZE),
            "positions": {each.subject.id: each.position for each in found},
            "escalated": inbox.page(db, reader, escalated, _ESCALATIONS_SHOWN),
            "counts": {
                each: len(them) if len(them) <= _MAX_COUNT else f"{_MAX_COUNT}+"
                for each, them in counted.items()
            },
            "weak_key": key_refusal(reader.identity, reader.token.signer_key, records),
            "names": read.registry.names(db, reader),
            "cursor": last_cursor(db, reader.tenant),
        }

    of_actions = [it for it in inbox.ACTION_STATES.get(box, ()) if it is not ActionState.WAITING]
    states = list(dict.fromkeys([*inbox.STATES[box], *of_actions]))
    shown = {"query": query, "states": states, "mistake": mistake, "longest": SEARCH_LENGTH}
    return render(request, "inbox.html", 200, **shown, **await req.read(load))


@router.get("/changes")
async def wait_for_a_change(
    request: Request, req: RequestDep, after: Cursor, notes: bool = True
) -> Response:
    """Wait for an event that concerns the reader. Lists show no heartbeats or other `notes`."""
    service, tenant = req.site.service, req.reader.tenant
    whose = EVERYONE if access.reads_every_handoff(req.me) else req.me.name
    topics = {registry_topic(tenant), page_topic(tenant, whose), page_topic(tenant, whose, notes)}
    deadline = time.monotonic() + _MAX_WAIT
    with service.streams.holding(req.reader), service.ledger.wakeups.watch(*topics) as watch:
        async with service.page_feed.following(tenant):
            since, cursor, more = await service.ledger.read(
                topics_after, tenant, after, page_topics
            )
            if not (more or cursor < after or topics & since.keys()):
                await is_woken(request, service, watch, deadline)
    return JSONResponse({"cursor": await service.ledger.look_up(last_cursor, tenant)})
