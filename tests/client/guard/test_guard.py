"""The guard, against the running service."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from handoff_workbench.client import (
    BlockingClient,
    InvalidInput,
    Refused,
    guarded,
)
from handoff_workbench.service.serving import listen

from ...live import eventually
from ...programs import run
from ...tenant import paying
from .guarding import ANA, Bank, read, refusing, reported, working


async def test_a_call_is_checked_on_the_values_that_will_really_run(live):
    ran = []

    @guarded("pay", recipients="{to}", ignore="session")
    async def notify(text, session=None, to="eve@other.example", **more):
        ran.append(text)

    async with working(live):
        for call, code in [
            (lambda: notify("by default"), "exceeds_authority"),
            (lambda: notify("no recipient", to=None), "unbound"),
            (lambda: notify("one of two", to=[ANA, "eve@other.example"]), "exceeds_authority"),
            (lambda: notify("read once", to=iter([ANA])), "unbound"),
            (lambda: notify("deep down", to=ANA, extra={"rows": iter([])}), "unbound"),
            (lambda: asyncio.to_thread(read, b"../billing"), "unbound"),
            (lambda: notify("opaque", to=ANA, extra=object()), "unbound"),
            (lambda: notify("too long", to=ANA, extra="x" * 2**22), "unbound"),
            (lambda: asyncio.to_thread(read), "unbound"),  # it leaves out its resource
            (lambda: asyncio.to_thread(read, "../billing"), "exceeds_authority"),
        ]:
            async with refusing(code):
                await call()
        await notify("fine", threading.Lock(), ANA)
    assert ran == ["fine"]
    async with refusing("no_grant"):
        await notify("under no guard", to=ANA)


def test_a_binding_that_does_not_fit_its_tool_is_refused_when_it_is_applied():
    def lines(path):
        yield path

    with pytest.raises(InvalidInput, match="no parameter pth; did you mean path"):
        guarded("read", resources="{pth}")(lambda path: None)
    with pytest.raises(InvalidInput, match="generator"):
        guarded("read", resources="{path}")(lines)
    with pytest.raises(InvalidInput, match="is fixed text"):
        guarded("pay", recipients="to")(lambda to: None)
    for method in (lambda self, amount: None, Bank().__init__):
        with pytest.raises(InvalidInput, match="is a method"):
            guarded("pay")(method)


async def test_objects_are_told_apart_by_what_the_binding_names(live):
    class Account:
        def __init__(self, owner):
            self.owner = owner

        @guarded("pay", recipients="{self.owner}")
        async def pay(self, amount):
            return self.owner

    async with working(live):
        for owner in (ANA, "omar@acme.example"):
            assert await Account(owner).pay(2) == owner


def test_equal_arguments_give_the_same_json_in_every_process():
    code = "from handoff_workbench.client.values import *; print(argument_json([{*'abcdef'}]))"
    output = {run(f'python -c "{code}"', PYTHONHASHSEED=seed).stdout for seed in "12"}
    assert output == {f"{[list('abcdef')]}\n"}


async def test_work_that_would_run_after_the_guard_has_left_does_not_run(live):
    async with working(live) as task:
        with pytest.raises(InvalidInput, match="use async def"):
            guarded("read", read_only=True)(lambda: asyncio.sleep(0))()
        with pytest.raises(InvalidInput, match="as the amount"):
            await task.require("pay", counts={"money": "900 USD"})


async def test_reads_that_use_no_budget_stay_local_and_are_reported_together(live):
    async with working(live) as task:
        assert [read(f"orders/{n}") for n in range(30)][-1] == "the text of orders/29"
        async with refusing("exceeds_authority"):
            await task.require("write")
    record = live.tenant.record()
    assert not record["actions"]
    assert len(record["reports"]) < 31 / 2
    assert await reported(live, task) == [("read", None, False)] * 30 + [
        ("write", "exceeds_authority", False)
    ]


async def test_reads_that_are_counted_go_to_the_service_and_are_never_replayed(live):
    async with working(live, paying(50, calls=3)) as task:
        await task.require("pay", amount="2 USD")
        for _ in range(2):
            await asyncio.to_thread(read, "orders/1")
        async with refusing("exceeds_budget"):
            await asyncio.to_thread(read, "orders/1")
        assert (await task.budget())["money"].spent == 200


async def test_a_running_guard_follows_a_new_policy(live):
    async def denied():
        try:
            return not read("orders/1")
        except Refused as error:
            return error.code == "denied"

    async with working(live):
        assert not await denied()
        await live.tenant.set_policy(actions={"name": "freeze", "deny": "Stocktaking"})
        await eventually(denied)


async def test_a_revocation_cancels_the_block_and_the_call_in_it(live):
    started, cleaned_up = asyncio.Event(), []

    @guarded("pay", amount="5 USD")
    async def slow():
        started.set()
        try:
            await asyncio.Future()
        finally:
            cleaned_up.append(await asyncio.sleep(0, "yes"))

    async def work():
        async with working(live):
            await slow()

    worker = asyncio.create_task(work())
    await started.wait()
    (grant, *_) = await live.client("ana").grants("triage")
    await live.client("ana").revoke(grant.id, "Wrong customer")
    async with refusing("revoked") as error:
        await worker
    assert "ana revoked it at" in str(error.value)
    assert cleaned_up == ["yes"]
    assert (await anext(live.client("ana").actions())).state == "unknown"


async def test_sync_work_stops_at_its_next_check(live):
    running = await live.tenant.started(await live.tenant.funded(100), "reviewer", paying(50))
    busy = threading.Event()

    def work():
        with (
            BlockingClient("reviewer", url=live.service.url) as me,
            me.get(running.id).resume() as task,
        ):
            task.require("pay", amount="1 USD")
            while read("orders/1"):
                busy.set()
                threading.Event().wait(0.01)

    worker = asyncio.create_task(asyncio.to_thread(work))
    await asyncio.to_thread(busy.wait, 60)
    await live.client("admin").revoke("reviewer", "Its host was broken into")
    async with refusing("revoked"):
        await worker
    await live.reaches(running, "revoked")


async def test_a_guard_that_cannot_reach_the_service_refuses_until_it_can(live):
    with listen(0) as probe:
        port = probe.getsockname()[1]

    async def verdict():
        try:
            # In a thread, since the call waits for a service that runs on this loop.
            return await asyncio.to_thread(read, "orders/1") and "allowed"
        except Refused as error:
            return error.code

    async def says(wanted):
        return await verdict() == wanted

    async with AsyncExitStack() as api:
        client = live.client(
            "reviewer", url=await api.enter_async_context(live.service.another_api(port))
        )
        async with working(live, client=client, confirm_within=1.5):
            await eventually(lambda: says("allowed"))
            await api.aclose()
            await eventually(lambda: says("unconfirmed"))
            async with refusing("unconfirmed"):
                await Bank().pay(1)
            await api.enter_async_context(live.service.another_api(port))
            await eventually(lambda: says("allowed"))


async def test_observe_mode_only_reports(live):
    bank = Bank()
    async with working(live, observe=True) as task:
        await bank.pay(5)
        await bank.pay(500)
        assert read() == "the text of None"
        assert (await task.budget())["money"].left == 5000
    assert bank.paid == [5, 500]
    assert await reported(live, task) == [
        ("pay", None, True),
        ("pay", "exceeds_authority", True),
        ("read", "unbound", True),
    ]


async def test_a_guard_works_under_a_grant_and_sees_it_topped_up(live):
    bank, grant = Bank(), await live.tenant.grant("admin", "eve", paying(10))
    async with live.client("eve").guard() as guard:
        await bank.pay(8)
        async with refusing("exceeds_budget"):
            await bank.pay(7)
        await live.client("admin").top_up(guard.id, {"money": "5 USD"})
        await bank.pay(7)
    assert await live.tenant.balance(grant) == {"spent": 15}
    async with refusing("no_grant"), live.client("ana").guard(live.tenant.triages_grant.id):
        pass


async def test_a_guard_for_what_has_not_started_says_so(live):
    claimed = await live.tenant.reach("claimed")
    async with refusing("not_live") as error, live.client("reviewer").guard(claimed.id):
        pass
    assert "accepted and started" in str(error.value)
