"""A repeat through the gateway runs or is refused. Only a retry gets the recorded result."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from mcp import Client as McpClient
from mcp import RequestTimeoutError

from handoff_workbench.integrations.gateway import Gateway, http_app, server_for, token_for
from handoff_workbench.integrations.mcp.failures import META

from .gateways import ORDER, TOOLS, actions_of
from .serving import answer, refusal, served, with_token

pytestmark = pytest.mark.slow

REPEATABLE = {"pay": TOOLS["pay"] | {"repeatable": True}}


def gateway_to(shop, tools=TOOLS):
    return Gateway.of({"upstreams": {"shop": {"url": shop.url, "tools": tools}}})


@asynccontextmanager
async def newly_started(live, shop, task, tools=TOOLS):
    async with (
        live.client("reviewer").guard(task.id) as guard,
        McpClient(server_for(gateway_to(shop, tools), guard, wait=0.2)) as mcp,
    ):
        yield mcp


async def test_a_repeat_is_refused_with_the_earlier_result(live, shop, task, through):
    shop.schemas["pay"] = {"properties": {"order": {}, "note": {"default": "thanks"}}}
    mcp = await through()
    assert await answer(mcp, "pay", order=ORDER) == "did pay"
    for more in ({}, {"note": "thanks"}):
        said = await refusal(mcp, "pay", "already_exists", order=ORDER, **more)
        assert "did pay" in said
        assert "repeatable" in said
    assert len(shop.calls) == 1
    assert await live.tenant.balance(task) == {"spent": 10, "left": 40}


@pytest.mark.parametrize(
    ("tools", "mode"), [(TOOLS, "auto"), (TOOLS, "legacy"), (REPEATABLE, "auto")]
)
async def test_a_retry_after_the_clients_timeout_gets_the_result(live, shop, task, tools, mode):
    await live.tenant.by_admin("amend", identity="eve", add_roles=["tool-server"])
    async with (
        served(http_app(gateway_to(shop, tools), live.client("eve"))) as url,
        live.client("reviewer").guard(task.id) as guard,
        McpClient(with_token(url, await token_for(url, guard, to="eve")), mode=mode) as mcp,
    ):
        await answer(mcp, "pay", order=ORDER | {"sum": "1.00"})  # so that all is connected
        shop.trouble = "slow"
        with pytest.raises(RequestTimeoutError):
            await mcp.call_tool("pay", {"order": ORDER}, read_timeout_seconds=3)
        await shop.began.wait()
        retry = asyncio.create_task(answer(mcp, "pay", order=ORDER))
        await mcp.list_tools(cache_mode="bypass")  # so that the retry arrives while the call runs
        shop.go_on.set()
        assert "did pay\nThis very call was made before" in await retry
    assert (len(shop.calls), await actions_of(live, task)) == (2, ["done"] * 2)


async def test_a_cancelled_call_ends_and_its_retry_gets_the_result(live, shop, task, through):
    mcp, shop.trouble = await through(), "slow"
    call = asyncio.create_task(answer(mcp, "pay", order=ORDER))
    await shop.began.wait()
    call.cancel()
    await asyncio.wait([call])
    shop.go_on.set()
    assert "did pay\nThis very call was made before" in await answer(mcp, "pay", order=ORDER)
    await refusal(mcp, "pay", "already_exists", order=ORDER)
    assert (len(shop.calls), await actions_of(live, task)) == (1, ["done"])


async def test_after_a_restart_a_retry_gets_the_result(live, shop, task):
    for _ in range(2):
        async with newly_started(live, shop, task) as mcp:
            assert "did pay" in await answer(mcp, "pay", order=ORDER)
    assert len(shop.calls) == 1


async def test_an_approval_is_picked_up_after_a_restart(live, shop, task):
    await live.tenant.set_policy(actions=[{"name": "ask", "approve": {"count": 1}}])
    async with newly_started(live, shop, task, REPEATABLE) as mcp:
        pending = (await mcp.call_tool("pay", {"order": ORDER})).meta[META]
    await (await live.client("omar").action(pending["action"])).approve()
    async with newly_started(live, shop, task, REPEATABLE) as mcp:
        await answer(mcp, "pay", order=ORDER)
    assert await actions_of(live, task) == ["done"]
