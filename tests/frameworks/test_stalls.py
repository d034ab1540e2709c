"""A team goes on after its machine has slept."""

import pytest

from handoff_workbench.integrations.teams.requests import ModelRequest

from ..client.guard.stalling import sleeper

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["openai"])  # the adapters share this code
async def test_a_stall_during_a_tool_or_a_model_request_refuses_nothing(stage, monkeypatch):
    sleep_machine = sleeper(monkeypatch)
    meter = ModelRequest._meter

    async def then_asleep(*given):
        await meter(*given)
        sleep_machine()

    async def nap() -> str:
        """Take long."""
        sleep_machine()
        return "rested"

    monkeypatch.setattr(ModelRequest, "_meter", then_asleep)
    binding = {"capability": "read", "resources": "shop://acme/a", "read_only": True}
    turns = [[("nap", {})], "Done"]
    await stage.set_up_team(extra=lambda _: [nap], bind={"nap": binding}, triage=turns)
    assert await stage.run() == "Done"
    assert "rested" in stage.seen["triage"][-1]
