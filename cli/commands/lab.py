"""The `lab` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ...client._local.files import display_path, write_file
from ...client._local.home import Home
from ...core.base.text import visible
from ...scenarios.lab import SCENARIOS
from ...scenarios.participants import new_participants
from ...scenarios.traces import Trace, run_scenario
from ...service.temporary import run_on_temporary_service
from ..options import AsAnyone, Json
from ..render.output import columns, show


def lab(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the traces.")] = Path(
        "handoff-lab"
    ),
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Runs the real service with scripted people and agents. Exits 1 if a check fails."""

    async def run(home: Home) -> list[Trace]:
        traces = []
        async with new_participants(home) as participants:
            for scenario in SCENARIOS:
                traces.append(trace := await run_scenario(scenario, participants))
                write_file(out / f"{trace.scenario}.json", trace.text(indent=1) + "\n")
                if not as_json:
                    print(*_trace_lines(trace), sep="\n", end="\n\n", flush=True)
        return traces

    passed = {each.scenario: each.passed for each in run_on_temporary_service(run)}
    summary = (
        f"{sum(passed.values())} of {len(passed)} passed. Their traces are in {display_path(out)}."
    )
    show(as_json, {"passed": passed, "out": str(out)}, summary)
    if not all(passed.values()):
        raise typer.Exit(1)


def _trace_lines(trace: Trace) -> list[str]:
    rows: list[tuple[str, str, str]] = [
        ("ok", each.shows, each.claim)
        if each.got == each.expected
        else ("FAILED", each.shows, f"{each.claim}: got {json.dumps(each.got)}")
        for each in trace.checks
    ]
    rows += [("FAILED", "", visible(trace.error))] if trace.error else []
    return [f"{trace.scenario}: {trace.story}", *columns(rows, indent="  ")]
