"""The inbox, and the long poll that tells every page when something has changed."""

import time
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...core.state.lifecycle import State
from ...ledger import read
from ...ledger.read import Paging, Reader, inbox
from ...ledger.read.inbox import Box, Search
from ...ledger.write.appending import last_cursor
from ..rendering import render
from ..request_context import RequestDep

router = APIRouter()

_PAGE_SIZE = 25
_MAX_COUNT = 99
_MAX_WAIT = 25  # seconds; then the page is refreshed anyway, to update its times

_Text = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class _Query(BaseModel):
    box: Box = Box.WAITING
    q: _Text = ""
    sender: _Text = ""
    receiver: _Text = ""
    state: State | Literal[""] = ""
    page: Cursor | None = None

    def link(self, **changes: object) -> str:
        given = self.model_dump(mode="json", exclude_defaults=True) | {"page": None} | changes
        return "?" + urlencode({name: value for name, value in given.items() if value})


@router.get("/")
async def show_inbox(
    request: Request, req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    search = Search(query.q, query.sender, query.receiver, query.state)

    def load(db: Connection, reader: Reader) -> dict[str, object]:
        found = inbox.items(db, reader, query.box, search, Paging(_PAGE_SIZE, query.page))
        counted = {
            box: len(inbox.items(db, reader, box, Search(), Paging(_MAX_COUNT, None)))
            for box in (Box.WAITING, Box.ESCALATED)
        }
        return {
            "items": [each.subject for each in found[:_PAGE_SIZE]],
            "older": found[_PAGE_SIZE].position if len(found) > _PAGE_SIZE else None,
            "counts": {b: n if n <= _MAX_COUNT else f"{n - 1}+" for b, n in counted.items()},
            "names": read.registry.names(db, reader),
            "cursor": last_cursor(db, reader.tenant),
        }

    shown = {"query": query, "states": inbox.STATES[query.box], "is_filtered": search != Search()}
    return render(request, "inbox.html", 200, **shown, **await req.read(load))


@router.get("/changes")
async def wait_for_a_change(req: RequestDep, after: Cursor) -> Response:
    service, tenant = req.site.service, req.reader.tenant
    deadline = time.monotonic() + _MAX_WAIT
    with service.ledger.wakeups.watch((tenant,)) as watch:
        while True:
            cursor = await service.ledger.read(last_cursor, tenant)
            if cursor != after or service.closing or time.monotonic() >= deadline:
                return JSONResponse({"cursor": cursor})
            await watch.change()
