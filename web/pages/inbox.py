"""The inbox, and the wait by which every page hears that something has changed."""

import time
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...core.state.lifecycle import State
from ...ledger import read as reads
from ...ledger.read import Paging, Reader, inbox
from ...ledger.read.inbox import Box, Search
from ...ledger.write.appending import last_cursor
from ..rendering import render
from ..request_context import TheVisit

router = APIRouter()

_PAGE = 25
_MOST_COUNTED = 99
_LONGEST_WAIT = 25  # seconds; then the page is drawn again anyway, for its times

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
    request: Request, visit: TheVisit, query: Annotated[_Query, Query()]
) -> Response:
    search = Search(query.q, query.sender, query.receiver, query.state)

    def read(db: Connection, reader: Reader) -> dict[str, object]:
        found = inbox.items(db, reader, query.box, search, Paging(_PAGE, query.page))
        counted = {
            box: len(inbox.items(db, reader, box, Search(), Paging(_MOST_COUNTED, None)))
            for box in (Box.WAITING, Box.ESCALATED)
        }
        return {
            "items": [each.matter for each in found[:_PAGE]],
            "older": found[_PAGE].position if len(found) > _PAGE else None,
            "counts": {b: n if n <= _MOST_COUNTED else f"{n - 1}+" for b, n in counted.items()},
            "names": reads.registry.names(db, reader),
            "cursor": last_cursor(db, reader.tenant),
        }

    shown = {"query": query, "states": inbox.STATES[query.box], "is_filtered": search != Search()}
    return render(request, "inbox.html", 200, **shown, **await visit.read(read))


@router.get("/changes")
async def wait_for_a_change(visit: TheVisit, after: Cursor) -> Response:
    service, tenant = visit.site.service, visit.reader.tenant
    give_up = time.monotonic() + _LONGEST_WAIT
    with service.ledger.wakeups.watch((tenant,)) as watch:
        while True:
            cursor = await service.ledger.read(last_cursor, tenant)
            if cursor != after or service.closing or time.monotonic() >= give_up:
                return JSONResponse({"cursor": cursor})
            await watch.change()
