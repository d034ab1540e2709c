"""The page of everything that waits, and each agent's page."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from ...api.routes.fleet import Awaited, StuckPage
from ...client._transport.signer import now
from ...core.base.model import Name
from ...core.base.times import duration
from ...core.views.stuck import COUNTED
from ...core.views.waits import ANY_APPROVER, USER
from ...ledger import read
from ...ledger.read import Reader
from ...ledger.write.appending import last_cursor
from ..forms import Filters
from ..rendering import render
from ..request_context import RequestDep

router = APIRouter()

_PAGE_SIZE = 25
_AGES = {"15m": "15 minutes", "1h": "an hour", "4h": "4 hours", "1d": "a day", "7d": "a week"}


class _Query(Filters):
    waiting_for: Awaited | Literal[""] = ""
    older_than: str = ""
    page: StuckPage | None = None


@router.get("/stuck")
async def show_stuck(
    request: Request, req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    age = duration(query.older_than) if query.older_than else None

    def load(db: Connection, reader: Reader) -> dict[str, object]:
        found = read.stuck.stuck(db, reader, _PAGE_SIZE, query.page, query.waiting_for, age)
        names = [ANY_APPROVER, USER, *read.registry.names(db, reader), query.waiting_for]
        return {
            "stuck": found,
            "names": list(filter(None, dict.fromkeys(names))),
            "cursor": last_cursor(db, reader.tenant),
        }

    ages = ({query.older_than: query.older_than} if age else {}) | _AGES
    shown = {"query": query, "ages": ages, "counted": COUNTED, "now": now()}
    return render(request, "stuck.html", 200, **shown, **await req.read(load))


@router.get("/agents/{name}")
async def show_agent(request: Request, name: Name, req: RequestDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, object]:
        return {"it": read.agents.agent(db, reader, name), "cursor": last_cursor(db, reader.tenant)}

    return render(request, "agent.html", 200, **await req.read(load))
