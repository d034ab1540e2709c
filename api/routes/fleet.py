"""What waits, and what one agent holds and does."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from ...core.base.model import Name
from ...core.base.times import Duration
from ...core.views.agents import AgentStatus
from ...core.views.stuck import Stuck
from ...ledger import read
from ..auth import TheReading
from ..queries import StrictQuery
from ..responses import documented

router = APIRouter(prefix="/v1", tags=["Fleet"], responses=documented(404))

Awaited = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
StuckPage = Annotated[str, Field(pattern=read.stuck.PAGE)]


class StuckQuery(StrictQuery):
    waiting_for: Awaited | None = Field(
        None, description="A name, `group:NAME`, or the `who` of a total."
    )
    older_than: Duration | None = Field(None, description="Only longer waits, such as `2h`.")
    limit: int = Field(50, ge=1, le=200, description="The maximum number of items in a page.")
    page: StuckPage | None = Field(None, description="The `next` of the previous page.")


@router.get("/stuck", response_model=Stuck)
async def list_stuck(reading: TheReading, query: Annotated[StuckQuery, Query()]) -> Response:
    """List the handoffs and actions that wait, longest first, with totals by whom they wait for."""
    return await reading.reply(read.stuck.stuck, **dict(query))


@router.get("/agents/{name}", response_model=AgentStatus)
async def get_agent(name: Name, reading: TheReading) -> Response:
    """Get what an agent or a person may do now, what it has spent, and its recent work."""
    return await reading.reply(read.agents.agent, name)
