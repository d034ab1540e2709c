"""A retry gets the recorded result. A repeat of a call whose result was delivered does not."""

import asyncio
import sys
from contextlib import suppress

import pytest

from handoff_workbench.client import AlreadyDone, guarded
from handoff_workbench.client.errors import Pending
from handoff_workbench.client.guard.proxying import delivery, set_approval_timeout

from ...programs import environment
from ...tenant import paying
from .guarding import LARGE, Bank, refusing, waiting_action, working


def git(**binding):
    ran = []

    @guarded("pay", **binding)
    async def checkout(branch):
        ran.append(branch)
        return f"on {branch}, after {len(ran)}"

    return checkout, ran


async def test_a_repeat_is_refused_with_the_earlier_result_and_how_to_mean_it(live):
    checkout, ran = git()
    async with working(live):
        await checkout("fix")
        await checkout("main")
        async with refusing("already_exists") as refused:
            await checkout("fix")
    assert (ran, refused.value.result) == (["fix", "main"], "on fix, after 1")
    assert all(it in str(refused.value) for it in ("not run", "after 1", "repeatable", "`key`"))


@pytest.mark.parametrize(
    ("binding", "third"), [({"repeatable": True}, "after 3"), ({"key": "{branch}"}, "after 1")]
)
async def test_a_repeatable_call_runs_and_a_key_gets_the_recorded_result(live, binding, third):
    checkout, _ = git(**binding)
    async with working(live):
        results = [await checkout(each) for each in ("fix", "main", "fix")]
    assert results[2] == f"on fix, {third}"


async def test_resumed_work_gets_each_recorded_result_once(live):
    checkout, ran = git()
    client = live.client("reviewer")
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as scope, working(live, client=client) as task:
            first = [await checkout("fix"), await checkout("main")]
            scope.reschedule(0)
            await asyncio.Future()
    async with (await client.get(task.id)).resume():
        assert [await checkout("fix"), await checkout("main")] == first
        with pytest.raises(AlreadyDone):
            await checkout("fix")
    assert ran == ["fix", "main"]


@pytest.mark.parametrize("binding", [{}, {"repeatable": True}], ids=str)
async def test_a_result_that_a_proxy_could_not_pass_on_goes_to_the_retry(live, binding):
    checkout, ran = git(**binding)
    async with working(live):
        with suppress(ConnectionError), delivery():
            await checkout("fix")
            raise ConnectionError
        assert await checkout("fix") == "on fix, after 1"
        with suppress(AlreadyDone):
            await checkout("fix")
    assert len(ran) == (2 if binding else 1)


async def test_a_call_that_is_cancelled_while_it_is_settled_can_be_retried(live):
    @guarded("pay", amount="5 USD")
    async def pay():
        asyncio.current_task().cancel()
        return "paid"

    async with working(live) as task:
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(pay())
        assert await pay() == "paid"
        assert (await task.budget())["money"].spent == 500


async def test_other_guards_on_the_link_know_what_was_delivered(live):
    checkout, ran = git()
    client = live.client("reviewer")
    async with working(live, client=client) as task:
        async with client.guard(task.id):
            await checkout("fix")
        async with client.guard(task.id):
            with pytest.raises(AlreadyDone):
                await checkout("fix")
        with pytest.raises(AlreadyDone):
            await checkout("fix")
    assert ran == ["fix"]


@pytest.mark.on_both_databases
async def test_under_a_grant_a_client_that_finished_leaves_no_retries_to_the_next(live):
    checkout, ran = git()
    await live.tenant.grant("admin", "eve", paying(10))
    async with live.client("eve").guard():
        await checkout("fix")
        with delivery() as lost:
            await checkout("main")
        lost.failed()
    async with live.client("eve").guard():
        with pytest.raises(AlreadyDone):
            await checkout("fix")
        assert await checkout("main") == "on main, after 2"
    assert ran == ["fix", "main"]


STEPS = """
import os, sys
from handoff_workbench.client import AlreadyDone, BlockingClient, guarded

@guarded("pay", amount="{amount} USD")
def pay(amount):
    print("paid", flush=True)
    return f"receipt {amount}"

with BlockingClient("eve") as client, client.guard():
    for amount in (1, 2):
        try:
            print(pay(amount), flush=True)
        except AlreadyDone:
            print("refused", flush=True)
        if sys.argv[1] == "crash":
            os._exit(0)
"""


@pytest.mark.slow
async def test_a_new_process_replays_its_steps_after_a_crash_and_not_after_it_finished(live):
    await live.tenant.grant("admin", "eve", paying(10))
    output = []
    for ending in ("crash", "finish", "finish"):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", STEPS, ending),
            env=environment(**live.settings),
            stdout=asyncio.subprocess.PIPE,
        )
        output.append((await process.communicate())[0].decode().splitlines())
    assert output == [["paid", "receipt 1"], ["receipt 1", "paid", "receipt 2"], ["refused"] * 2]


async def test_a_repeatable_call_resumes_its_approval_under_another_client(live):
    ran = []

    @guarded("pay", amount="20 USD", repeatable=True)
    def top_up():
        ran.append(1)

    await live.tenant.set_policy(actions=LARGE)
    await live.tenant.grant("admin", "eve", paying(50))
    asked = []
    for _ in range(2):
        async with live.client("eve").guard() as guard:
            set_approval_timeout(guard, 0.01)
            with pytest.raises(Pending) as pending:
                await asyncio.to_thread(top_up)
            asked.append(pending.value.action.id)
    await (await waiting_action(live)).approve()
    async with live.client("eve").guard() as guard:
        set_approval_timeout(guard, 0.01)
        await asyncio.to_thread(top_up)
        with pytest.raises(Pending) as pending:  # an approval is good once
            await asyncio.to_thread(top_up)
    assert (ran, asked[0] == asked[1], pending.value.action.id in asked) == ([1], True, False)


async def test_a_call_that_gave_up_waiting_for_its_approval_runs_on_the_retry(live):
    bank = Bank()
    await live.tenant.set_policy(actions=LARGE)
    async with working(live):
        first = asyncio.create_task(bank.pay(20))
        action = await waiting_action(live)
        first.cancel()
        await action.approve()
        assert (await bank.pay(20)).number == 1
        with pytest.raises(AlreadyDone):
            await bank.pay(20)


async def test_a_tool_that_returns_an_error_is_not_done(live):
    @guarded("pay", amount="5 USD")
    async def pay():
        return {"isError": True, "content": [{"type": "text", "text": "declined"}]}

    async with working(live) as task:
        assert (await pay())["isError"]
        money = (await task.budget())["money"]
    assert (money.spent, money.unsettled) == (0, 500)
