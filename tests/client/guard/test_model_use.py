"""A guard checks the budget before a model request, and records the use after it."""

import asyncio

from ...live import eventually
from ...tenant import paying
from .guarding import refusing, working


async def test_a_spent_budget_stops_the_next_request_and_says_what_is_left(live):
    async with working(live, paying("0.01", tokens=100)) as task:
        await task.require_budget(tokens=100, cost="0.01 USD")
        await task.meter("small-1", input_tokens=50, output_tokens=10, cost="0.0025 USD")
        await task.require_budget(tokens=40, cost="0.0075 USD")
        async with refusing("exceeds_budget") as refused:
            await task.require_budget(cost="0.00750001 USD")
        assert "0.0075 USD left, and it needs 0.00750001 USD" in str(refused.value)
        await task.meter("small-1", input_tokens=5000, output_tokens=0, estimated=True)
        async with refusing("exceeds_budget") as refused:
            await task.require_budget()
        assert "0 tokens left" in str(refused.value)
        assert (await task.budget())["tokens"].excess == 4960


async def test_use_is_recorded_from_any_loop_and_after_the_authority_has_ended(live):
    grant = await live.tenant.funded(1, tokens=100)
    async with live.client("triage").guard(grant.id) as guard:
        await asyncio.to_thread(asyncio.run, guard.require_budget(tokens=1))
    async with refusing("not_live"):
        await guard.require_budget()
    await asyncio.to_thread(asyncio.run, guard.meter("small-1", input_tokens=1, output_tokens=2))
    assert (await asyncio.to_thread(asyncio.run, guard.budget()))["tokens"].left == 97


async def test_use_is_recorded_though_its_caller_is_cancelled(live):
    async with working(live, paying(1, tokens=100)) as task:
        metering = asyncio.create_task(task.meter("small-1", input_tokens=1, output_tokens=2))
        await asyncio.sleep(0)
        metering.cancel()

        async def spent():
            return (await task.budget())["tokens"].spent

        assert await eventually(spent) == 3


async def test_the_service_is_not_asked_where_no_counter_applies(live, monkeypatch):
    async with working(live) as task:
        monkeypatch.delattr("handoff_workbench.client.guard.metering.balances")
        for cost in (None, "0 USD", "900 EUR"):
            await task.require_budget(tokens=10**9, cost=cost)


async def test_observe_mode_only_logs_what_it_would_have_refused(live, caplog):
    async with working(live, paying(1, tokens=100), observe=True) as task:
        await task.require_budget(tokens=101)
    assert "would have refused" in caplog.text
