"""The `demo` and `lab` commands, which run scripted handoffs on a temporary service."""

import json
import os
import tempfile
import textwrap
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Exit, Option

from ...client._local.files import display_path, write_file
from ...client._local.home import HOME_OVERRIDES, Home
from ...core.base.text import visible
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import Verified, check_bundle, check_export
from ...core.views.replies import Status
from ...scenarios.attempts import Trial, run_attempts
from ...scenarios.lab import SCENARIOS
from ...scenarios.participants import ADMIN, APPROVER, new_participants
from ...scenarios.review import Narrator, review
from ...scenarios.traces import Trace, run_scenario
from ...service.embedded import embedded
from ...service.serving import run_until_stopped
from ...service.settings import Settings, read_settings
from ..options import AsAnyone, Json
from ..render.bundle_check import report_lines
from ..render.output import columns, print_json, show

R = TypeVar("R")


def demo(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for bundle.json and trust.json.")
    ] = Path("handoff-demo"),
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Runs the real service, needs no credentials, and does not touch your home or service."""
    say: Narrator = (lambda _: None) if as_json else print
    say("Starting Temporal, a worker and the API. Everyone and everything below is synthetic.\n")
    verified, trials = _on_temporary_service(lambda home: _run_demo(home, out, say))
    if as_json:
        summary = {
            "states": [event.fact.type for event in verified.events],
            "verified": verified.receipt is not None,
            "approver": APPROVER,
            "refusals": [_as_json(trial) for trial in trials],
        }
        print_json(summary)
    bundle, trust = display_path(out / "bundle.json"), display_path(out / "trust.json")
    say(f"\nCheck it yourself, offline: handoff verify-bundle {bundle} --trust {trust}")
    if verified.receipt is None or not all(trial.passed for trial in trials):
        raise Exit(1)


def lab(
    out: Annotated[Path, Option(metavar="DIR", help="The output folder.")] = Path("handoff-lab"),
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

    passed = {each.scenario: each.passed for each in _on_temporary_service(run)}
    score = f"{sum(passed.values())} of {len(passed)}"
    summary = f"{score} passed. Their traces are in {display_path(out)}."
    show(as_json, {"passed": passed, "out": str(out)}, summary)
    if not all(passed.values()):
        raise Exit(1)


def _on_temporary_service(work: Callable[[Home], Awaitable[R]]) -> R:
    """Run `work` on a service in a temporary home, without touching any of the user's state."""
    for variable in (*HOME_OVERRIDES, "HANDOFF_PASSPHRASE"):
        os.environ.pop(variable, None)
    yours = read_settings().model_dump(include={"temporal_binary", "conda_channel"})

    async def run(home: Home) -> R:
        async with embedded(home, Settings.model_construct(port=0, **yours), ADMIN, ui=False):
            return await work(home)

    with tempfile.TemporaryDirectory(prefix="handoff-") as folder:
        result = run_until_stopped(run(Home(folder)))
    if result is None:
        raise Exit(130)
    return result


async def _run_demo(home: Home, out: Path, say: Narrator) -> tuple[Verified, list[Trial]]:
    async with new_participants(home) as participants:
        bundle, trust = await (await review(participants, say)).export(), home.trust()
        write_file(out / "bundle.json", bundle)
        write_file(out / "trust.json", trust.text(indent=2) + "\n")
        verified = check_bundle(read_bundle(bundle), trust)
        say("\n" + " > ".join(event.fact.type for event in verified.events))
        say("\n" + "\n".join(report_lines(check_export(read_bundle(bundle), trust))))

        say("\nNow six attempts on a second handoff, which is approved and offered.")
        trials = await run_attempts(participants)
        for number, trial in enumerate(trials, start=1):
            say(f"\n{number}. {trial.attempt.story}")
            say(textwrap.indent(str(trial.refusal or "NOT REFUSED"), "   "))
            say(f"   Read back before: {_position(trial.before)}; after: {_position(trial.after)}")
    return verified, trials


def _position(status: Status) -> str:
    return f"version {status.version}, {status.events} events"


def _as_json(trial: Trial) -> dict[str, object]:
    fields = {"version", "events", "state_hash"}
    return {
        "attempt": trial.attempt.name,
        "code": trial.refusal.code if trial.refusal else None,
        "before": trial.before.model_dump(include=fields),
        "after": trial.after.model_dump(include=fields),
    }


def _trace_lines(trace: Trace) -> list[str]:
    rows: list[tuple[str, str, str]] = [
        ("ok", each.shows, each.claim)
        if each.got == each.expected
        else ("FAILED", each.shows, f"{each.claim}: got {json.dumps(each.got)}")
        for each in trace.checks
    ]
    rows += [("FAILED", "", visible(trace.error))] if trace.error else []
    return [f"{trace.scenario}: {trace.story}", *columns(rows, indent="  ")]
