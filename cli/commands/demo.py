"""The `demo` command."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from ...client._local.files import display_path, write_file
from ...client._local.home import Home
from ...core.evidence.bundle import read_bundle
from ...core.evidence.bundle_check import Verified, check_bundle, check_export
from ...core.views.replies import Status
from ...scenarios.attempts import Trial, run_attempts
from ...scenarios.participants import APPROVER, new_participants
from ...scenarios.review import Narrator, review
from ...service.temporary import run_on_temporary_service
from ..options import AsAnyone, Json
from ..render.bundle_check import report_lines
from ..render.output import print_json


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for bundle.json and trust.json.")
    ] = Path("handoff-demo"),
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """Runs the real service, needs no credentials, and does not touch your home or service."""
    say: Narrator = (lambda _: None) if as_json else print
    say("Starting Temporal, a worker and the API. Everyone and everything below is synthetic.\n")
    verified, trials = run_on_temporary_service(lambda home: _run(home, out, say))
    if as_json:
        print_json(
            {
                "states": [event.fact.type for event in verified.events],
                "verified": verified.receipt is not None,
                "approver": APPROVER,
                "refusals": [_as_json(trial) for trial in trials],
            }
        )
    bundle, trust = display_path(out / "bundle.json"), display_path(out / "trust.json")
    say(f"\nCheck it yourself, offline: handoff verify-bundle {bundle} --trust {trust}")
    if verified.receipt is None or not all(trial.passed for trial in trials):
        raise typer.Exit(1)


async def _run(home: Home, out: Path, say: Narrator) -> tuple[Verified, list[Trial]]:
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
            say(f"   Read back before: {_reading(trial.before)}; after: {_reading(trial.after)}")
    return verified, trials


def _reading(status: Status) -> str:
    return f"version {status.version}, {status.events} events"


def _as_json(trial: Trial) -> dict[str, object]:
    fields = {"version", "events", "state_hash"}
    return {
        "attempt": trial.attempt.name,
        "code": trial.refusal.code if trial.refusal else None,
        "before": trial.before.model_dump(include=fields),
        "after": trial.after.model_dump(include=fields),
    }
