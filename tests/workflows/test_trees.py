"""Whole trees on the running service."""

import asyncio

import pytest

from handoff_workbench.client import Refused, guarded

from ..live import eventually
from ..tenant import paying
from .steps import history_of

NO_PERSON = {"name": "all", "allow": True}


@guarded("pay", amount="{amount} USD")
async def pay(amount, order=0):
    return "paid"


async def take(live, name, handoff_id, work):
    async with (await live.client(name).get(handoff_id)).take() as task:
        return await work(task)


@pytest.mark.on_both_databases
@pytest.mark.slow
async def test_fifty_children_race_for_a_budget_that_fits_ten(live):
    tenant = live.tenant
    await tenant.set_policy(handoffs=NO_PERSON)
    grant = await tenant.funded(100)
    top = await live.client("triage").delegate(to="reviewer", goal="Pay", authority=paying(100, 1))

    async def spend(task):
        await pay(7)
        await task.complete("done")

    async def split(task):
        asked = (task.delegate(to="eve", goal=f"Part {n}", authority=paying(10)) for n in range(50))
        answers = await asyncio.gather(*asked, return_exceptions=True)
        children = [each for each in answers if not isinstance(each, Exception)]
        assert [each.code for each in answers if each not in children] == ["exceeds_budget"] * 40
        assert await tenant.balance(top) == {"delegated": 100}

        await asyncio.gather(*(take(live, "eve", child.id, spend) for child in children[:6]))
        await asyncio.gather(
            *(each.result() for each in children[:6]), *(each.cancel() for each in children[6:])
        )
        ends = [await tenant.balance(child) for child in children]
        assert ends == [{"spent": 7, "returned": 3}] * 6 + [{"returned": 10}] * 4
        assert await tenant.balance(top) == {"spent": 42, "left": 58}
        await task.complete("done")

    await take(live, "reviewer", top.id, split)
    await top.result()
    assert await tenant.balance(grant) == {"spent": 42, "left": 58}


@pytest.mark.parametrize(
    ("widths", "database"),
    [
        ((1, 2, 3), "sqlite"),
        pytest.param((1, 3, 9, 27, 60), "sqlite", marks=pytest.mark.slow),
        pytest.param((1, 3, 9, 27, 60), "postgresql", marks=pytest.mark.slow),
    ],
)
@pytest.mark.timeout(600)
async def test_revoking_the_root_ends_every_workflow_and_cancels_every_task(live, widths):
    tenant, clients = live.tenant, [live.client(name) for name in ("reviewer", "eve")]
    await tenant.set_policy(handoffs=NO_PERSON)
    await tenant.funded(10_000)
    workers, cancelled, answers = [], [], []

    @guarded("read", resources="shop://acme/queue", read_only=True)
    async def wait_for_work(task):
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            cancelled.append(task)
            raise

    async def branch(sender, level):
        receiver, share = clients[level % 2], paying(10_000 // 4**level, len(widths) - 1 - level)
        handoff = await sender.delegate(to=receiver.name, goal="Work", authority=share)
        ready = asyncio.Future()

        async def work():
            async with (await receiver.get(handoff.id)).take(confirm_within=60) as task:
                ready.set_result(task)
                await wait_for_work(task.id)

        workers.append(asyncio.create_task(work()))
        return await ready

    tasks, level = [], [live.client("triage")]
    for depth, width in enumerate(widths):
        level = await asyncio.gather(*(branch(level[n % len(level)], depth) for n in range(width)))
        tasks += level
    running = [await tenant.get(task.id) for task in tasks]

    async def keep_paying(handoff):
        """Bypass the guard, as a receiver that ignores it would."""
        while not answers or not answers[-1][1]:
            late = acknowledged
            answers.append((await live.post(tenant.sign_reserve(handoff, amount="0.01 USD")), late))

    acknowledged = False
    traffic = asyncio.gather(*map(keep_paying, running[-3:]))
    await eventually(lambda: asyncio.sleep(0, len(answers) >= 3))
    await live.client("ana").revoke(tasks[0].id, "Stop everything")
    acknowledged = True
    late = await asyncio.gather(*(live.post(tenant.sign_reserve(each)) for each in running))
    await traffic
    late += [reply for reply, sent_late in answers if sent_late]
    assert {reply.json()["code"] for reply in late} == {"revoked"}

    endings = await asyncio.gather(*workers, return_exceptions=True)
    assert [(type(each), each.code) for each in endings] == [(Refused, "revoked")] * sum(widths)
    assert sorted(cancelled) == sorted(task.id for task in tasks)
    results = await asyncio.gather(*(live.workflow(task).result() for task in tasks))
    assert [each["state"] for each in results] == ["revoked"] * sum(widths)


@pytest.mark.slow
async def test_a_signal_that_waited_through_a_revocation_is_refused(live):
    tenant = live.tenant
    grant = await tenant.funded(100)
    running = await tenant.started(grant, "reviewer", paying(50))
    reserved = await live.do(tenant.sign_reserve(running, amount="5 USD"))
    await live.service.stop_worker()
    await live.signal(tenant.sign_reserve(running, amount="7 USD"))
    await live.client("ana").revoke(grant.id, "Stop")
    await live.service.start_worker()
    assert (await live.workflow(running).result())["state"] == "revoked"
    assert [each.outcome.refusal.code for each in await tenant.refusals(running.id)] == ["revoked"]

    # Its workflow has closed. A late settlement starts one that ends again.
    await live.signal(tenant.sign_for_action("reviewer", "settle", reserved))
    await live.reaches(reserved, "done")
    assert (await live.workflow(running).result())["state"] == "revoked"


async def test_the_worker_keeps_the_deadlines_of_grants_and_actions_and_applies_a_new_policy(live):
    tenant = live.tenant
    grant = await tenant.funded(100)
    await tenant.set_policy(handoffs={"name": "on", "when": {"receiver": "eve"}, "allow": True})
    brief = await tenant.grant("triage", "eve", paying(10, expires="2s"), grant)
    action = await tenant.accepted(tenant.sign_reserve(grant, timeout=1))
    waiting = await live.do(tenant.sign_create())
    await tenant.set_policy(handoffs=NO_PERSON)
    for subject, state in [(waiting, "offered"), (action, "unknown"), (brief, "expired")]:
        await live.reaches(subject, state)


@pytest.mark.slow
@pytest.mark.parametrize("count", [400, 4_000])
@pytest.mark.timeout(900)
async def test_with_many_actions_a_handoffs_history_and_bundle_stay_small(live, count):
    await live.tenant.set_policy(handoffs=NO_PERSON)
    await live.tenant.funded(1000, calls=count)
    authority = paying(1000, calls=count)
    handoff = await live.client("triage").delegate(to="reviewer", goal="Pay", authority=authority)
    orders = iter(range(count))

    async def clerk():
        for order in orders:
            await pay("0.01", order)

    async def work(task):
        await asyncio.gather(*(clerk() for _ in range(64)))
        with pytest.raises(Refused, match='earlier result: "paid"'):
            await pay("0.01", 0)
        with pytest.raises(Refused, match="1 calls asked, 0 calls left"):
            await pay("0.01", count)
        await task.complete("done")

    async with (await live.client("reviewer").get(handoff.id)).take(confirm_within=60) as task:
        await work(task)
    await handoff.result()
    assert await live.tenant.balance(handoff, "calls") == {"spent": count}
    assert b"reserve" not in await history_of(live.workflow(handoff))
    assert len((await live.tenant.bundle(handoff)).text()) < 200_000
