"""The process stalls for longer than a confirmation lasts, while the service is well or is not."""

import asyncio
import multiprocessing
import socket
from contextlib import nullcontext
from datetime import timedelta

import pytest

from handoff_workbench.client import Refused, guarded
from handoff_workbench.client._transport import clock
from handoff_workbench.client.client import session_of
from handoff_workbench.client.guard import background, state
from handoff_workbench.client.guard.guard import state_of
from handoff_workbench.client.guard.settlement import Settlements
from handoff_workbench.integrations.claude.calls import OpenCall
from handoff_workbench.integrations.claude.tools import Effect

from ...live import eventually
from ...tenant import paying
from .guarding import ANA, Bank, read, refusing, working
from .stalling import hold_the_gil, sleeper
from .test_outages import Network


@pytest.fixture
def sleep_machine(monkeypatch):
    return sleeper(monkeypatch)


@pytest.mark.slow
async def test_the_call_after_a_tool_that_held_the_gil_is_allowed(live):
    async with working(live, confirm_within=3) as task:
        guarded("read", resources="shop://acme/a", read_only=True)(lambda: hold_the_gil(3.1))()
        assert state_of(task).watch.is_stale
        # In a thread, since the service of these tests runs on this loop.
        assert await asyncio.to_thread(read, "b") == "the text of b"


async def test_each_kind_of_call_asks_again_after_the_machine_slept(live, sleep_machine):
    bank = Bank()

    @guarded("pay", also_needs="read", resources="shop://acme/a", read_only=True)
    async def both():
        pass

    anything = {"allow": {"capabilities": ["pay", "read"], "resources": "**"}, "expires": "1h"}
    grant = await live.tenant.grant("admin", "eve", anything)
    async with live.client("eve").guard(grant.id):
        sleep_machine()
        await both()
    async with working(live) as task:
        for call in (
            lambda: asyncio.to_thread(read, "a"),
            lambda: asyncio.gather(bank.pay(1), bank.pay(2)),
            lambda: task.require("pay", amount="1 USD", recipients=[ANA]),
            task.require_budget,
        ):
            sleep_machine()
            assert state_of(task).watch.is_stale
            await call()
            assert not state_of(task).watch.is_stale
    assert sorted(bank.paid) == [1, 2]


async def test_a_stream_that_died_silently_during_sleep_is_replaced(live, sleep_machine):
    network, grant = Network(live.service.url), await live.tenant.grant("admin", "eve", paying(5))
    await network.up()
    client = live.client("eve", url=f"http://127.0.0.1:{network.port}")
    streaming, pipe = [], network.pipe

    async def noting_streams(reader, writer):
        read = reader.read

        async def read_or_lose(size):
            while (data := await read(size)) and writer in dead:
                pass
            if b"text/event-stream" in data and data.startswith(b"HTTP"):
                streaming.append(writer)
            return data

        reader.read = read_or_lose
        await pipe(reader, writer)

    dead, network.pipe = [], noting_streams
    async with client.guard(grant.id, confirm_within=600) as guard:
        dead += streaming
        sleep_machine()
        await guard.require_budget()
        assert len(streaming) > len(dead) > 0
    await client.close()
    network.down()


async def test_a_hook_for_several_effects_asks_again(live, sleep_machine, tmp_path):
    files = {"allow": {"capabilities": "files.read", "resources": f"{tmp_path}/**"}}
    grant = await live.tenant.grant("admin", "eve", files | {"expires": "1h"})
    async with live.client("eve").guard(grant.id) as guard:
        sleep_machine()
        call = OpenCall(guard, "Bash")
        await call.begin([Effect("files.read", str(tmp_path / it)) for it in "ab"], {})
        await call.end("done")


async def test_no_call_runs_on_a_confirmation_from_before_sleep(live, sleep_machine, monkeypatch):
    monkeypatch.setattr(state, "_ASK_TIMEOUT", 0.1)
    grant = await live.tenant.grant("admin", "eve", paying(50))
    async with live.service.another_api() as url:
        opening = live.client("eve", url=url, timeout=0.2).guard(grant.id, confirm_within=600)
        guard = await opening.__aenter__()
    try:
        assert read("a")
        sleep_machine()
        async with refusing("unconfirmed"):
            read("a")
        async with refusing("unconfirmed"):
            await guard.require_budget()
    finally:
        await opening.__aexit__(None, None, None)


@pytest.mark.parametrize("observe", [False, True])
async def test_an_outage_is_waited_for_once_and_again_only_after_a_stall(
    live, sleep_machine, monkeypatch, observe
):
    async def waits_of_three_calls():
        waits.clear()
        for _ in range(3):
            async with nullcontext() if observe else refusing("unconfirmed"):
                await task.require_budget()
        return len(waits)

    def counted(seconds):
        waits.append(seconds)
        return clock.awake_timeout(0.01)

    waits = []
    monkeypatch.setattr(state, "_STALL", 600)  # so that only sleep counts, on a busy machine too
    monkeypatch.setattr(state, "awake_timeout", counted)
    async with working(live, observe=observe) as task:
        state_of(task)._watching.cancel()  # so that no confirmation comes
        await state_of(task).background.run(asyncio.sleep(0.01))
        for _ in range(2):
            sleep_machine()
            assert await waits_of_three_calls() == 1
        monkeypatch.setattr(state, "awake_timeout", clock.awake_timeout)


@pytest.mark.slow
async def test_a_forked_process_is_refused_and_does_not_wait_for_ever(live, sleep_machine):
    def child():
        with pytest.raises(RuntimeError, match="forked"):
            guarded("pay", amount="1 USD")(lambda: None)()
        sleep_machine()
        with pytest.raises(Refused, match="has not confirmed"):
            read("a")

    async with working(live, confirm_within=600):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        await asyncio.to_thread(process.join, 30)
        process.kill()
    assert process.exitcode == 0


async def test_a_reservation_from_before_sleep_runs_no_tool_unless_it_is_confirmed(
    live, sleep_machine, monkeypatch
):
    bank = Bank()
    async with working(live) as task:
        guard, send = state_of(task), state_of(task).send

        async def answered_then_asleep(*command):
            outcome = await send(*command)
            guard._watching.cancel()  # so that no confirmation comes
            sleep_machine()
            return outcome

        monkeypatch.setattr(state, "_ASK_TIMEOUT", 0.1)
        monkeypatch.setattr(guard, "send", answered_then_asleep)
        async with refusing("unconfirmed"):
            await bank.pay(1)
    assert bank.paid == []
    assert [it.state async for it in live.client("ana").actions()] == ["not_done"]


async def test_a_stall_while_a_second_capability_is_recorded_runs_no_tool_unconfirmed(
    live, sleep_machine, monkeypatch
):
    @guarded("pay", also_needs="read", resources="shop://acme/a")
    async def both():
        ran.append(True)

    async def flushed_then_asleep(*given):
        await flush(*given)
        state_of(guard)._watching.cancel()  # so that no confirmation comes
        sleep_machine()

    ran, flush, tenant = [], Settlements.flush, live.tenant
    await tenant.set_policy(
        actions={"name": "r", "when": {"capability": "read"}, "rate": "9 in 1h"}
    )
    anything = {"allow": {"capabilities": ["pay", "read"], "resources": "**"}, "expires": "1h"}
    async with live.client("eve").guard((await tenant.grant("admin", "eve", anything)).id) as guard:
        monkeypatch.setattr(state, "_ASK_TIMEOUT", 0.1)
        monkeypatch.setattr(Settlements, "flush", flushed_then_asleep)
        async with refusing("unconfirmed"):
            await both()
    assert ran == []
    actions = live.client("admin").actions()
    assert [it.state async for it in actions] == ["done", "not_done"]


@pytest.mark.slow
async def test_a_heartbeat_that_fell_due_during_sleep_is_sent_on_waking(live, sleep_machine):
    grant = await live.tenant.funded(100)
    sent = await live.client("triage").delegate(
        to="reviewer", goal="Wait", authority=paying(5), parent=grant.id, bounds={"lease": "20m"}
    )
    await (await live.client("omar").get(sent.id)).approve()
    await sent.wait("offered")
    async with (await live.client("reviewer").get(sent.id)).take():
        assert await live.tenant.stored("heartbeat", sent.id) is None
        sleep_machine()
        await eventually(lambda: live.tenant.stored("heartbeat", sent.id))


@pytest.mark.slow
async def test_a_timeout_does_not_fire_on_waking_but_does_fire(monkeypatch):
    monkeypatch.setattr(clock, "_TICK", 0.01)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    loop = asyncio.get_running_loop()
    with ours, theirs:
        async with clock.awake_timeout(0.5):
            hold_the_gil(0.6)
            loop.call_later(0.01, theirs.send, b"a")
            assert await loop.sock_recv(ours, 1) == b"a"
        with pytest.raises(TimeoutError):
            async with clock.awake_timeout(0.01):
                await loop.sock_recv(ours, 1)


def test_setting_the_clock_back_neither_makes_things_younger_nor_hides_sleep(sleep_machine):
    before = clock.elapsed()
    sleep_machine(-7200)
    assert clock.elapsed() >= before
    sleep_machine(3600)
    assert clock.elapsed() > before + 3599


async def test_a_client_forgets_the_deliveries_of_links_that_are_over(live, monkeypatch):
    client, tenant = live.client("reviewer"), live.tenant
    slots, grant = session_of(client).background.deliveries, await tenant.funded(100)
    async with working(live, client=client):
        await Bank().pay(1)
    assert not slots

    revoked, left, last = [await tenant.started(grant, "reviewer", paying(5)) for _ in range(3)]
    async with refusing("revoked"), client.guard(revoked.id):
        await Bank().pay(1)
        await tenant.accepted(tenant.sign_revoke("ana", revoked))
        await asyncio.Future()
    async with client.guard(left.id):
        await Bank().pay(1)
    assert [link for link, _ in slots] == [left.id]

    later = background.now() + timedelta(days=1)
    monkeypatch.setattr(background, "now", lambda: later)
    async with client.guard(last.id):
        assert [link for link, _ in slots] == [last.id]
