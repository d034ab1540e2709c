"""Running a tool at most once, and only once it is approved."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest

from handoff_workbench.client import (
    AlreadyDone,
    NothingHappened,
    OutcomeUnknown,
    guarded,
)
from handoff_workbench.client.guard.proxying import delivery

from ...tenant import paying
from .guarding import ANA, LARGE, Bank, Paid, refusing, waiting_action, working


async def test_a_retry_gets_the_recorded_result_in_the_tools_own_type(live):
    bank = Bank()
    async with working(live) as task:
        with delivery() as lost:
            first = await bank.pay("12.50")
        lost.failed()
        assert await bank.pay(amount="12.50", to=ANA) == first == Paid(1, Decimal("12.50"))
        await bank.pay("3")
        async with refusing("exceeds_budget"):
            await bank.pay("35")
        assert (await task.budget())["money"].spent == 1550
    assert bank.paid == ["12.50", "3"]


async def test_tools_that_share_a_capability_are_told_apart_and_a_repeatable_one_runs_again(live):
    ran = []

    def tool(name, **binding):
        def run(issue):
            ran.append(name)

        run.__name__ = name
        return guarded("pay", **binding)(run)

    async with working(live):
        for each in (tool("open"), tool("close"), tool("save", repeatable=True)) * 2:
            with suppress(AlreadyDone):
                await asyncio.to_thread(each, 7)
        await asyncio.to_thread(tool("charge", key="{issue}"), 7)
        async with refusing("key_reused"):
            await asyncio.to_thread(tool("refund", key="{issue}"), 7)
    assert ran == ["open", "close", "save", "save", "charge"]


async def test_a_retry_under_another_handoff_asks_again_and_can_still_check(live):
    ran = []

    @guarded("pay", amount="20 USD", key="{order}", check=lambda order: "found")
    async def refund(order):
        ran.append(order)
        raise ConnectionError

    await live.tenant.set_policy(actions=LARGE)
    async with working(live):
        first = asyncio.create_task(refund(1042))
        await waiting_action(live)
        async with working(live) as retry:
            second = asyncio.create_task(refund(1042))
            async with refusing("wrong_state"):
                await first
            action = await waiting_action(live)
            assert action.status.link == retry.id
            await action.approve()
            with pytest.raises(ConnectionError):
                await second
        assert await refund(1042) == "found"
    assert ran == [1042]


async def test_the_same_call_made_many_times_at_once_runs_once(live):
    bank = Bank()
    async with working(live):
        results = await asyncio.gather(*(bank.pay(5) for _ in range(8)), return_exceptions=True)
    assert bank.paid == [5]
    assert [each for each in results if not isinstance(each, AlreadyDone | OutcomeUnknown)] == [
        Paid(1, Decimal(5))
    ]


async def test_after_an_error_the_outcome_is_unknown_until_a_person_settles_it(live):
    bank = Bank()
    async with working(live) as task:
        for amount, done, paid in [(5, True, [5]), (7, False, [5, 7, 7])]:
            bank.fault = TimeoutError("card 4111 did not answer")
            with pytest.raises(TimeoutError):
                await bank.pay(amount)
            bank.fault = None
            with pytest.raises(OutcomeUnknown) as unknown:
                await bank.pay(amount)
            action = await live.client("ana").action(unknown.value.action.id)
            assert (action.state, action.status.last.reason) == (
                "unknown",
                "the tool stopped with TimeoutError",
            )
            assert (await task.budget())["money"].unsettled == 100 * amount
            await action.settle(done=done, result={"number": 1, "amount": 5} if done else None)
            assert (await bank.pay(amount)).amount == amount
            assert bank.paid == paid


async def test_a_tool_that_knows_that_nothing_happened_may_run_again(live):
    bank = Bank()
    async with working(live, paying(50, calls=9)) as task:
        bank.fault = NothingHappened()
        with pytest.raises(NothingHappened):
            await bank.pay(50)
        bank.fault = None
        await bank.pay(50)
        assert {name: each.spent for name, each in (await task.budget()).items()} == {
            "money": 5000,
            "calls": 2,
        }


@pytest.mark.parametrize(
    ("found", "runs", "result"),
    [("paid", 1, "paid"), (NothingHappened(), 2, "ok"), (None, 1, None), (False, 1, None)],
)
async def test_a_check_settles_what_is_unknown_if_it_can_tell(live, found, runs, result):
    calls = []

    def look_up(order):
        if isinstance(found, Exception):
            raise found
        return found

    @guarded("pay", amount="1 USD", key="refund:{order}", check=look_up)
    def refund(order):
        calls.append(order)
        if len(calls) == 1:
            raise ConnectionError
        return "ok"

    async with working(live):
        with pytest.raises(ConnectionError):
            await asyncio.to_thread(refund, 1042)
        try:
            assert await asyncio.to_thread(refund, 1042) == result
        except OutcomeUnknown:
            assert result is None
    assert len(calls) == runs


async def test_the_rest_of_a_reservation_returns_and_an_odd_result_is_still_settled(live):
    @guarded("pay", amount="{most} USD", used=lambda result: {"money": result.cost})
    async def buy(most, cost):
        return type("Opaque", (), {"cost": cost})()

    async with working(live) as task:
        await buy(10, "4 USD")
        await buy(10, "11 USD")
        assert (await task.budget())["money"].spent == 1400
        async with refusing("already_exists"):
            await buy(10, "4 USD")


async def test_nothing_happened_speaks_only_for_the_tool_that_raised_it(live):
    @guarded("read", read_only=True)
    async def notify():
        raise NothingHappened

    @guarded("pay", amount="40 USD")
    async def pay_and_notify():
        await notify()

    async with working(live):
        for error in (NothingHappened, OutcomeUnknown):
            with pytest.raises(error):
                await pay_and_notify()


async def test_a_call_that_had_no_effect_can_be_corrected_under_its_key(live):
    @guarded("pay", recipients="{to}", key="{order}")
    async def refund(order, to):
        if to != ANA:
            raise NothingHappened
        return to

    async with working(live):
        with pytest.raises(NothingHappened):
            await refund(1, "anna@acme.example")
        assert await refund(1, ANA) == ANA
        for other in ((1, "anna@acme.example"), ("1/", ANA)):
            async with refusing("key_reused") as error:
                await refund(*other)
            assert 'the key "1" belongs to' in str(error.value)


async def test_a_large_payment_waits_for_its_approval_and_a_denial_stays(live):
    bank = Bank()
    await live.tenant.set_policy(actions=LARGE)
    async with working(live):
        paying_out = asyncio.create_task(bank.pay(20))
        action = await waiting_action(live)
        assert (await action.arguments(), bank.paid) == ({"amount": 20, "to": ANA}, [])
        await action.approve()
        await paying_out

        paying_out = asyncio.create_task(bank.pay(21))
        await (await waiting_action(live)).deny("Too much")
        for again in (paying_out, bank.pay(21)):
            async with refusing("denied") as error:
                await again
            assert "Too much" in str(error.value)
    assert bank.paid == [20]


async def test_arguments_that_change_between_the_approval_and_the_call_are_refused(live):
    ran = []

    @guarded("pay", amount="{order.amount} USD", recipients="{order.to}", key="{order.id}")
    async def refund(order):
        ran.append(order)

    await live.tenant.set_policy(actions=LARGE)
    async with working(live) as task:
        order = {"id": 1, "amount": 20, "to": ANA}
        first = asyncio.create_task(refund(order))
        action = await waiting_action(live)
        async with refusing("key_reused") as error:
            await refund(order | {"amount": 30})
        assert "approval and result are for other values" in str(error.value)

        order["to"] = "omar@acme.example"  # in place, while the call waits
        await action.approve()
        async with refusing("stale_digest"):
            await first
        assert (await task.budget())["money"].left == 5000
    assert ran == []


async def test_an_approval_that_never_comes_ends_and_a_new_policy_asks_again(live):
    bank, tenant = Bank(), live.tenant
    await tenant.set_policy(actions=LARGE | {"approve": {"within": "1s"}})
    async with working(live):
        async with refusing("deadline_passed"):
            await bank.pay(20)
        await tenant.set_policy(actions=LARGE)
        again = asyncio.create_task(bank.pay(20))
        await waiting_action(live)
        await tenant.set_policy()
        await again
    assert bank.paid == [20]
