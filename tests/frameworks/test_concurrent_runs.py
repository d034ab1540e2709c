"""One conversation has one run, however many callers ask for it."""

import asyncio
import json
import sys
from contextlib import nullcontext

import pytest

from handoff_workbench.client import Refused
from handoff_workbench.integrations.teams import Paused

from ..live import eventually
from ..programs import ROOT, run
from .conftest import route
from .kits import ADAPTERS
from .test_adapters import TO_REVIEWER, paused

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ADAPTERS)]

PAYING = [("pay", {"to": "bo@acme.example"})]


async def paused_delegation(stage):
    await stage.needs_approval()
    await stage.set_up_team(
        route(mode="delegation"), triage=[TO_REVIEWER, "First", "Second"], reviewer=[PAYING, "Paid"]
    )
    return await paused(stage)


async def test_two_resumes_at_once_are_one_run_with_one_answer(stage):
    handoff = await paused_delegation(stage)
    both = [asyncio.create_task(stage.team.resume(**stage.options)) for _ in range(2)]
    await asyncio.sleep(0)
    await handoff.approve()
    assert await asyncio.gather(*both) == ["First", "First"]
    assert (len(stage.ran), len(stage.seen["triage"])) == (1, 2)


async def test_a_run_that_is_going_on_is_left_alone_by_other_calls(stage):
    started, go_on = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        """Take a while."""
        started.set()
        await go_on.wait()
        return "at last"

    await stage.set_up_team(extra=lambda _: [slow], triage=[[("slow", {})], "First", "Second"])
    running = asyncio.create_task(stage.run())
    await started.wait()
    for other in (stage.run("Hello?"), stage.team.resume(**stage.options, wait=0)):
        with pytest.raises(Refused, match="another run is going on"):
            await other
    resuming = asyncio.create_task(stage.team.resume(**stage.options))
    go_on.set()
    assert [await running, await resuming] == ["First", "First"]


async def test_a_resume_in_another_process_is_told_of_the_one_here(stage, caplog):
    handoff = await paused_delegation(stage)
    here = asyncio.create_task(stage.team.resume(**stage.options))

    async def waiting():
        return "handoff approve" in caplog.text

    await eventually(waiting)
    given = [stage.kind, {}, stage.kit.file, stage.kit.folder, stage.options | {"wait": 0}]
    command = f"{sys.executable} -m tests.frameworks.kits"
    there = await asyncio.to_thread(
        run, command, typed=json.dumps(given), cwd=ROOT, **stage.live.settings
    )
    assert "another run is going on" in json.loads(there.stdout)["answer"]
    await handoff.approve()
    assert await here == "First"


async def test_of_two_resumes_on_machines_that_share_no_lock_one_goes_on(stage, monkeypatch):
    handoff = await paused_delegation(stage)
    no_lock = lambda *_: nullcontext()  # noqa: E731
    monkeypatch.setattr("handoff_workbench.integrations.teams.turns.locked", no_lock)
    await handoff.approve()
    both = [stage.team.resume(**stage.options) for _ in range(2)]
    answer, other = sorted(map(str, await asyncio.gather(*both, return_exceptions=True)))
    assert "another run is going on" in other or "stale session" in other  # ADK may notice first
    if "stale session" in other and answer != "First":  # and may stop the one that we let go on
        answer = await stage.team.resume(**stage.options)
    assert answer == "First"
    assert (len(stage.ran), len(stage.seen["triage"])) == (1, 2)


async def test_two_serving_loops_run_one_offer_once(stage):
    await stage.set_up_team(route(remote=True), triage=[TO_REVIEWER], reviewer=[PAYING, "Paid"] * 2)
    with pytest.raises(Paused):
        await stage.run(wait=0)
    serving = [asyncio.create_task(stage.team.serve("reviewer")) for _ in range(2)]
    assert await stage.team.resume(**stage.options) == "Paid"
    assert [each.cancel() for each in serving] == [True, True]  # the loser goes on serving
    await asyncio.wait(serving)
    assert (len(stage.ran), len(stage.seen["reviewer"])) == (1, 2)
