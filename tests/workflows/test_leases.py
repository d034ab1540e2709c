"""Leases and escalation, on the workflow's real timers."""

import asyncio

import pytest

from handoff_workbench.client import Refused, guarded

from ..tenant import paying

QUICK = {"lease": "4s", "backoff": "1s", "retries": 1}


@guarded("pay", amount="5 USD", key="{order}")
async def refund(order):
    return f"refund-{order}"


async def sent(live, **terms):
    await live.tenant.set_policy(handoffs={"name": "all", "allow": True})
    await live.tenant.funded(100)
    return await live.client("triage").delegate(
        to="reviewer", goal="Refund", authority=paying(50), **terms
    )


@pytest.mark.slow
async def test_heartbeats_keep_a_lease_and_stay_out_of_the_handoffs_record(live):
    handoff = await sent(live, bounds=QUICK)
    async with (await live.client("reviewer").get(handoff.id)).take() as task:
        await asyncio.sleep(9)
        await task.complete("done")
    await handoff.result()
    assert handoff.status.events == 8


@pytest.mark.slow
async def test_work_that_is_dropped_is_offered_again_with_its_actions_and_then_escalated(live):
    handoff, attempts = await sent(live, bounds=QUICK, arbiter="pia", context={"order": 7}), []
    offers = live.client("reviewer").offers()

    async def attempt():
        async with (await anext(offers)).take() as task:
            attempts.append(
                (len(task.earlier), "done: pay (5.00 USD" in task.brief(), await refund(7))
            )
            raise asyncio.CancelledError  # as when its process is stopped

    for _ in range(2):
        await asyncio.wait([asyncio.create_task(attempt())])
    assert attempts == [(0, False, "refund-7"), (1, True, "refund-7")]

    stuck = await live.client("pia").get(handoff.id)
    await stuck.wait("escalated")
    assert [each.fact.type for each in (await stuck.check()).events].count("lapsed") == 2
    await stuck.resolve(to="eve", extend="3h")
    assert stuck.packet.due > handoff.packet.due
    async with (await anext(live.client("eve").offers())).take() as task:
        assert await refund(7) == "refund-7"
        await task.complete(task.context)
    assert (await handoff.result()).output == {"order": 7}
    assert await live.tenant.balance(handoff) == {"spent": 5, "returned": 45}


async def test_a_receiver_escalates_by_itself_and_its_authority_is_over(live):
    handoff = await sent(live)
    async with (await live.client("reviewer").get(handoff.id)).take() as task:
        await task.escalate("The customer disputes it")
        await asyncio.sleep(0.5)  # it is not cancelled by its own ending
        with pytest.raises(Refused):
            await refund(7)
    assert (await live.tenant.get(handoff.id)).owner == "ana"
