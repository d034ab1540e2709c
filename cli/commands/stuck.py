"""`handoff stuck`: what waits, for whom, and since when."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from ...client import Client
from ...core.base.ids import is_handoff
from ...core.base.text import listed, quoted
from ...core.base.times import format_time
from ...core.views.report import format_wait
from ...core.views.stuck import COUNTED, Stuck, Waiting
from ..options import As, Json, Limit, PageNumber
from ..render.output import columns, more_hint, show, table
from ..runner import run_as, take_page

_LARGEST_PAGE, _TOTALS_SHOWN = 200, 10
_HEADER = (
    "ID",
    "STATE",
    "WAITS FOR",
    "SINCE",
    "WAITED",
    "DUE",
    "HELD",
    "PARTIES",
    "UNDER",
    "ABOUT",
)
_INCOMPLETE = "This has only the waits that you may see. `handoff list` names who blocks your work."


def stuck(
    waiting_for: Annotated[
        str | None, Option("--for", metavar="NAME", help="Only what waits for NAME or group:NAME.")
    ] = None,
    older_than: Annotated[
        str | None, Option(metavar="DURATION", help="Only waits longer than this, such as 2h.")
    ] = None,
    limit: Limit = 50,
    page: PageNumber = 1,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Started work is listed after five minutes without a call, a model request or a delegation."""

    pages: list[Stuck] = []

    async def waits(client: Client) -> AsyncIterator[Waiting]:
        while not pages or pages[-1].next:
            after, size = pages[-1].next if pages else None, min(page * limit + 1, _LARGEST_PAGE)
            pages.append(
                await client.stuck(
                    waiting_for=waiting_for, older_than=older_than, limit=size, page=after
                )
            )
            for each in pages[-1].items:
                yield each

    items, more = run_as(name, lambda client: take_page(waits(client), limit, page))
    found = pages[0].replace(items=tuple(items))
    data = found.plain() | {"more": more}
    del data["next"]
    now = datetime.now(UTC)
    nothing = "No wait matches." if waiting_for or older_than else "Nothing waits."
    lines = table(_HEADER, [_row(each, now) for each in items], nothing, page)
    totals = [*_totals(found, now), ""] if items else []
    lines += [] if found.is_complete else [_INCOMPLETE]
    show(as_json, data, *totals, *lines, *more_hint(more, page))


def _totals(found: Stuck, now: datetime) -> list[str]:
    count = f"{found.count:,} {'wait' if found.count == 1 else 'waits'}"
    count = f"The totals are for the longest {COUNTED:,} waits" if found.is_truncated else count
    held = f", holding {listed(found.held, 'and')}" if found.held else ""
    rows = [
        (each.who, each.count, _length(each.since, now), ", ".join(each.held))
        for each in found.totals[:_TOTALS_SHOWN]
    ]
    others = len(found.totals) - len(rows)
    lines = columns([("WAITING FOR", "COUNT", "LONGEST", "HELD"), *rows])
    return [f"{count}{held}.", "", *lines, *[f"and {others} more"] * bool(others)]


def _row(it: Waiting, now: datetime) -> tuple[str, ...]:
    return (
        it.id,
        _state(it, now),
        it.waiting_for,
        format_time(it.since),
        _length(it.since, now),
        _due(it.due, now),
        it.held or "",
        f"{it.sender} > {it.holder}",
        it.under if is_handoff(it.under) else "",
        quoted(it.about, limit=50),
    )


def _state(it: Waiting, now: datetime) -> str:
    beat = f", heartbeat {_length(it.heartbeat, now)} ago" if it.heartbeat else ""
    return f"no progress{beat}" if it.state == "started" else it.state


def _due(due: datetime | None, now: datetime) -> str:
    return "" if due is None else f"in {_length(now, due)}" if due > now else "now"


def _length(start: datetime, end: datetime) -> str:
    return format_wait(max(int((end - start).total_seconds()), 0))
