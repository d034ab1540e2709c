"""Failures that are specific to some of the frameworks."""

import pytest

from handoff_workbench.client import InvalidInput
from handoff_workbench.integrations.teams import loop

from .conftest import route
from .kits import PRIVATE
from .test_adapters import TO_REVIEWER, paused

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["adk", "langgraph"])  # the third refuses such ids
async def test_a_call_id_that_is_used_again_shares_no_other_result(stage):
    calls = [[("look", {"item": "shop://acme/kettle"})], [("customer", {"name": "Bo"})]]
    share = route(share=["request", "look"])
    await stage.set_up_team(share, triage=[*calls, [("to", "reviewer")]], reviewer=["Done"])
    stage.kit.new_id = iter(["call_0", "call_0", "call_1"]).__next__
    await stage.run()
    assert "kettle is broken" in stage.seen["reviewer"][0].partition("shop://acme/kettle")[2]
    assert PRIVATE not in stage.seen["reviewer"][0]


@pytest.mark.parametrize("kind", ["langgraph"])
async def test_no_middleware_gets_between_the_guard_and_a_tool(stage):
    from langchain.agents.middleware import ToolRetryMiddleware

    await stage.set_up_team(
        behind=[ToolRetryMiddleware()], triage=[[("pay", {"to": "bo@acme.example"})]]
    )
    with pytest.raises(InvalidInput, match="List Handoffs after"):
        await stage.run()
    assert stage.ran == []


@pytest.mark.parametrize("kind", ["openai"])  # the loop is the same in all
async def test_a_paused_run_outlives_a_change_of_the_filter_but_not_of_its_terms(
    stage, monkeypatch
):
    await stage.needs_approval()
    with monkeypatch.context() as earlier:
        earlier.setattr(
            loop, "build_context", lambda *_: {"request": "My kettle is broken", "x": 1}
        )
        await stage.set_up_team(triage=[TO_REVIEWER])
        await (await paused(stage)).approve()
    for changed in (route(money=40), route(share="note")):
        await stage.set_up_team(changed)
        with pytest.raises(InvalidInput, match="file has changed"):
            await stage.team.resume(**stage.options)
    await stage.set_up_team(reviewer=["Fixed"])
    assert await stage.team.resume(**stage.options) == "Fixed"
