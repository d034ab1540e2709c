"""A reply of the service to a guard is lost, or comes when its caller has stopped waiting."""

import asyncio
import gc
import socket
import threading
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest

from handoff_workbench.client import Refused, Unreachable
from handoff_workbench.integrations.gateway import connect, connecting, http_app

from ...client.guard.guarding import Bank, working
from ..gateways import ORDER
from ..serving import answer, served
from ..test_gateway_repeats import gateway_to


@pytest.fixture
def before_replies(monkeypatch):
    """A list of async functions. Each runs before the reply to one command reaches its client."""
    hooks, send = [], httpx2.AsyncClient.send

    async def hooked(self, request, **options):
        response = await send(self, request, **options)
        if request.url.path == "/v1/commands" and hooks:
            await hooks.pop(0)()
        return response

    monkeypatch.setattr(httpx2.AsyncClient, "send", hooked)
    return hooks


async def lose():
    raise httpx2.ReadError("the connection was reset")


async def test_an_agent_connects_though_the_reply_to_its_proof_is_lost(
    live, shop, task, before_replies
):
    await live.tenant.by_admin("amend", identity="eve", add_roles=["tool-server"])
    async with (
        served(http_app(gateway_to(shop), live.client("eve"))) as url,
        live.client("reviewer").guard(task.id) as guard,
    ):
        before_replies.append(lose)
        async with connect(url, guard, to="eve") as mcp:
            await answer(mcp, "pay", order=ORDER)
        assert (before_replies, len(shop.calls)) == ([], 1)

        before_replies.extend([lose, lambda: asyncio.sleep(0)] * 10)
        with pytest.raises(Refused, match="answer to it was lost"):  # so it does not go on forever
            async with connect(url, guard, to="eve"):
                pass
        before_replies.clear()


async def test_a_refusal_that_comes_after_its_call_was_cancelled_logs_no_traceback(
    live, before_replies, caplog
):
    bank, decided, cancelled = Bank(), threading.Event(), threading.Event()

    async def hold():
        decided.set()
        await asyncio.to_thread(cancelled.wait, 60)

    async with working(live) as task:
        await bank.pay(30)
        before_replies.append(hold)
        paying = asyncio.create_task(bank.pay(40))  # more than is left
        await asyncio.to_thread(decided.wait, 60)
        paying.cancel()
        await asyncio.wait([paying])
        cancelled.set()
        await task.complete("done")
    del paying
    gc.collect()
    assert bank.paid == [30]
    assert "never retrieved" not in caplog.text


async def test_an_outage_while_connected_leaves_the_handoff_to_be_resumed(live, shop, task):
    await live.tenant.by_admin("amend", identity="eve", add_roles=["tool-server"])
    handoff = await live.client("reviewer").get(task.id)
    async with served(http_app(gateway_to(shop), live.client("eve"))) as url:
        with pytest.raises(Unreachable):
            async with handoff.resume() as running, connect(url, running, to="eve"):
                raise Unreachable("No answer")
    assert (await live.tenant.get(task.id)).state == "started"


async def test_an_outage_while_connecting_leaves_the_handoff_to_be_resumed(live, shop, task):
    handoff = await live.client("reviewer").get(task.id)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        cut_off = live.client("eve", url=down, timeout=0.1)
        async with served(http_app(gateway_to(shop), cut_off)) as url:
            with pytest.raises(Unreachable, match=f"The gateway at .* No answer from {down}"):
                async with handoff.resume() as running, connect(url, running, to="eve"):
                    pass
    assert (await live.tenant.get(task.id)).state == "started"


async def test_a_reply_that_comes_while_closing_does_not_hide_a_revocation(
    live, shop, task, monkeypatch
):
    transport = connecting.streamable_http_client

    @asynccontextmanager
    async def with_a_late_reply(*arguments, **options):
        try:
            async with transport(*arguments, **options) as streams:
                yield streams
        finally:  # as the SDK does when it cannot hand the reply to the closed session
            raise ExceptionGroup("in a TaskGroup", [anyio.BrokenResourceError()])

    async def work(url):
        handoff = await live.client("reviewer").get(task.id)
        async with handoff.resume() as running, connect(url, running, to="eve"):
            await live.client("ana").revoke(task.id, "Stop")
            await asyncio.Event().wait()

    monkeypatch.setattr(connecting, "streamable_http_client", with_a_late_reply)
    await live.tenant.by_admin("amend", identity="eve", add_roles=["tool-server"])
    async with served(http_app(gateway_to(shop), live.client("eve"))) as url:
        with pytest.raises(Refused, match="revoked"):
            await work(url)
