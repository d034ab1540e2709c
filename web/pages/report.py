"""The dashboard of a period, its downloads, and the list of its refusals."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from ...api.queries import Cursor
from ...core.base.errors import InvalidInput
from ...core.base.periods import Period
from ...core.state.access import reads_every_handoff
from ...core.state.lifecycle import FINAL
from ...core.views.replies import Page
from ...core.views.report import (
    REFUSALS_KEPT,
    By,
    CountedRefusal,
    PeriodReport,
    ReportSpend,
    closed_period,
    format_wait,
    largest_first,
    omissions,
)
from ...core.views.report_csv import refusals_csv, report_csv
from ...ledger.read import Paging, report
from ..forms import Filters, QueryText
from ..rendering import render
from ..request_context import RequestDep

router = APIRouter()

_PAGE_SIZE = 25
_MOST_DOWNLOADED = 20_000


class _Query(Filters):
    since: QueryText = ""
    until: QueryText = ""
    by: By = "agent"
    agent: QueryText = ""
    code: QueryText = ""
    page: Cursor | None = None

    @property
    def period(self) -> tuple[datetime, datetime]:
        return closed_period(self.since, self.until, datetime.now(UTC))


@router.get("/report")
async def show_report(
    request: Request, req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    try:
        since, until = query.period
    except InvalidInput as error:
        return render(request, "report.html", 422, query=query, mistake=str(error))
    found = await req.read(report.report, since, until, query.by)
    by_agent = Counter[str]()
    for each in found.refusals:
        by_agent[each.agent] += each.count
    charts = {"spenders": _spenders(found), "refused_agents": largest_first(by_agent)}
    shown = {"query": query, "report": found, "period": Period(since, until).as_query(), **charts}
    return render(request, "report.html", 200, **shown, endings=FINAL, format_wait=format_wait)


@router.get("/report.{form}")
async def download_report(
    form: Literal["csv", "json"], req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    found = await req.read(report.report, *query.period, query.by)
    name = f"report-{found.since:%Y-%m-%d}-to-{found.until:%Y-%m-%d}-by-{found.by}.{form}"
    saving = _saved_as(name)
    if form == "csv":
        return Response(report_csv(found), headers=saving, media_type="text/csv")
    return Response(found.text(indent=2) + "\n", headers=saving, media_type="application/json")


@router.get("/report/refusals")
async def show_refusals(
    request: Request, req: RequestDep, query: Annotated[_Query, Query()]
) -> Response:
    try:
        since, until = query.period
        found, notes = await _refusals(req, query, Paging(_PAGE_SIZE, query.page), since, until)
    except InvalidInput as error:
        return render(request, "refusals.html", 422, query=query, mistake=str(error))
    shown = {"page": found, "since": since, "until": until, "notes": notes}
    period = Period(since, until).as_query()
    return render(request, "refusals.html", 200, query=query, period=period, **shown)


@router.get("/report/refusals.csv")
async def download_refusals(req: RequestDep, query: Annotated[_Query, Query()]) -> Response:
    since, until = query.period
    found, notes = await _refusals(req, query, Paging(_MOST_DOWNLOADED, None), since, until)
    if found.next:
        notes.append(f"This has only the newest {_MOST_DOWNLOADED:,}. Choose a shorter period.")
    saving = _saved_as(f"refusals-{since:%Y-%m-%d}-to-{until:%Y-%m-%d}.csv")
    return Response(refusals_csv(found.items, notes), headers=saving, media_type="text/csv")


async def _refusals(
    req: RequestDep, query: _Query, paging: Paging, since: datetime, until: datetime
) -> tuple[Page[CountedRefusal], list[str]]:
    """Return a page of refusals, and sentences that say what it leaves out."""
    filters = (query.agent.strip().lower() or None, query.code.strip().lower() or None)
    found = await req.read(report.list_refusals, paging, since, until, *filters)
    return found, omissions(reads_every_handoff(req.me), since, datetime.now(UTC) - REFUSALS_KEPT)


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _spenders(found: PeriodReport) -> dict[str, list[tuple[str, ReportSpend]]]:
    """Return each currency's groups, the largest spender first."""
    spenders: dict[str, list[tuple[str, ReportSpend]]] = {
        it.currency: [] for it in found.total.spend
    }
    for group in found.groups:
        for spend in group.spend:
            spenders[spend.currency].append((group.name, spend))
    for each in spenders.values():
        each.sort(key=lambda it: (-it[1].spent.fractions, -it[1].unsettled.fractions))
    return spenders
