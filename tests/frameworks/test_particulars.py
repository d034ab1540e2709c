"""Failures that are specific to some of the frameworks."""

import pytest

from handoff_workbench.client import InvalidInput
from handoff_workbench.integrations.teams import sending

from .conftest import PAY, route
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
async def test_middleware_that_retries_a_tool_does_not_get_round_the_guard(stage):
    from langchain.agents.middleware import ToolRetryMiddleware

    async def refund(to: str, dollars: int) -> str:
        """Refund someone."""
        stage.ran.append(dollars)
        raise ConnectionError

    await stage.set_up_team(
        behind=[ToolRetryMiddleware(initial_delay=0)],
        extra=lambda _: [refund],
        bind={"refund": PAY},
        triage=[[("refund", {"to": "bo@acme.example", "dollars": 5})], "It failed"],
    )
    await stage.run()
    assert (stage.ran, await stage.outcomes()) == ([5], ["unknown"])


@pytest.mark.parametrize("kind", ["openai"])  # the check is the same in all
async def test_a_paused_run_outlives_a_change_of_the_filter_but_not_of_its_terms(
    stage, monkeypatch
):
    await stage.needs_approval()
    with monkeypatch.context() as earlier:
        earlier.setattr(
            sending, "build_context", lambda *_: {"request": "My kettle is broken", "x": 1}
        )
        await stage.set_up_team(triage=[TO_REVIEWER])
        await (await paused(stage)).approve()
    for changed in (route(money=40), route(share="note")):
        await stage.set_up_team(changed)
        with pytest.raises(InvalidInput, match="file has changed"):
            await stage.team.resume(**stage.options)
    await stage.set_up_team(reviewer=["Fixed"])
    assert await stage.team.resume(**stage.options) == "Fixed"
