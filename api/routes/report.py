"""The report on a period, and the refusals that it counts."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from ...core.base.model import Label, Name
from ...core.views.replies import Page
from ...core.views.report import By, CountedRefusal, PeriodReport, closed_period
from ...core.views.report_csv import report_csv
from ...ledger.read import report
from ..auth import TheReading
from ..queries import PageQuery, StrictQuery
from ..responses import documented, reply

router = APIRouter(prefix="/v1", tags=["Reports"], responses=documented())


class _PeriodQuery(StrictQuery):
    since: str | None = Field(
        None, description="A time, a date in UTC, or a duration ago. Default: 7d before the end."
    )
    until: str | None = Field(None, description="The same. A date includes that day. Default: now.")

    @property
    def period(self) -> tuple[datetime, datetime]:
        return closed_period(self.since, self.until, datetime.now(UTC))


class ReportQuery(_PeriodQuery):
    by: By = "agent"
    format: Literal["json", "csv"] = "json"


class RefusalsQuery(_PeriodQuery, PageQuery):
    agent: Name | None = None
    code: Label | None = None


@router.get("/report", response_model=PeriodReport, responses={200: {"content": {"text/csv": {}}}})
async def get_report(reading: TheReading, query: Annotated[ReportQuery, Query()]) -> Response:
    """Get a period's outcomes, spend, approval waits and refusals, in the work that you may see."""
    found = await reading.read(report.report, *query.period, query.by)
    if query.format == "csv":
        return Response(report_csv(found), media_type="text/csv")
    return reply(found)


@router.get("/refusals", response_model=Page[CountedRefusal])
async def list_counted_refusals(
    reading: TheReading, query: Annotated[RefusalsQuery, Query()]
) -> Response:
    """List the refusals that a report counts, with their reasons, newest first."""
    filters = (*query.period, query.agent, query.code)
    return await reading.reply(report.list_refusals, query.paging, *filters)
