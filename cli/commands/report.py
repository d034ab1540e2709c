"""Commands that look back on a period: `report` and `refusals`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ...client import Client
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.state.access import reads_every_handoff
from ...core.views.report import REFUSALS_KEPT, By, CountedRefusal, closed_period, omissions
from ...core.views.report_csv import refusals_csv, report_csv
from ..options import As, Json, Limit, Out, PageNumber, Until
from ..render.output import more_hint, write_document
from ..render.report import refusal_lines, report_lines
from ..runner import run_as, take_page

Since = Annotated[
    str | None,
    Option(metavar="WHEN", help="From a time, a date in UTC, or a duration ago. Default: 7d."),
]
Format = Annotated[
    Literal["table", "csv", "json"] | None,
    Option("--format", help="Default: the extension of --out, or else table."),
]

_FORMATS = {".csv": "csv", ".json": "json", ".txt": "table"}


def report(
    since: Since = None,
    until: Until = None,
    by: Annotated[By, Option(help="What each row is for.")] = "agent",
    form: Format = None,
    out: Out = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Money counts once, for the agent that spent it. `handoff refusals` has the reasons."""
    chosen = _format(form, out, as_json)
    found = run_as(name, lambda client: client.report(since=since, until=until, by=by))
    if chosen == "csv":
        text = report_csv(found)
    elif chosen == "json":
        text = found.text(indent=2) + "\n"
    else:
        text = "\n".join(report_lines(found)) + "\n"
    write_document(text, out, as_json, "the report")


def list_refusals(
    since: Since = None,
    until: Until = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this identity's.")] = None,
    code: Annotated[
        str | None, Option("--code", metavar="CODE", help="Only this code, such as denied.")
    ] = None,
    limit: Limit = 50,
    page: PageNumber = 1,
    form: Format = None,
    out: Out = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """It has the service's refusals and those of guards. CSV or a file has all, not one page."""
    chosen = _format(form, out, as_json)

    async def read(client: Client) -> tuple[list[CountedRefusal], bool, bool]:
        matches = client.refusals(since=since, until=until, agent=agent, code=code)
        if chosen == "csv" or out not in (None, "-"):
            found, more = [each async for each in matches], False
        else:
            found, more = await take_page(matches, limit, page)
        (me,) = await client.identities(client.name)
        return found, more, reads_every_handoff(me)

    found, more, complete = run_as(name, read)
    now = datetime.now(UTC)
    notes = omissions(complete, closed_period(since, until, now)[0], now - REFUSALS_KEPT)
    if chosen == "csv":
        text = refusals_csv(found, notes)
    elif chosen == "json":
        items = [each.plain() for each in found]
        text = json.dumps({"items": items, "more": more, "complete": complete}, indent=2) + "\n"
    else:
        text = "\n".join([*refusal_lines(found), *more_hint(more, page), *notes]) + "\n"
    write_document(text, out, as_json, "the refusals")


def _format(form: str | None, out: str | None, as_json: bool) -> str:
    if as_json and out in (None, "-") and form not in (None, "json"):
        raise InvalidInput(f"--json and --format {form} ask for different output; give one.")
    extension = Path(out or "").suffix.lower()
    if not form and extension and extension not in _FORMATS:
        raise InvalidInput(
            f"cannot write a {quoted(extension)} file; name it .csv, which spreadsheets open,"
            " .json or .txt, or give --format."
        )
    return form or _FORMATS.get(extension) or ("json" if as_json else "table")
