"""An upstream's error is never `done`, and is `not_done` only where the tool cannot have run."""

from contextlib import aclosing

import pytest
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import INVALID_PARAMS, CallToolResult, TextContent
from pydantic import BaseModel, field_validator
from starlette.responses import PlainTextResponse

from handoff_workbench.client import NothingHappened
from handoff_workbench.integrations.gateway import Gateway
from handoff_workbench.integrations.gateway.upstream import UpstreamConnection

from .gateways import ORDER, TOOLS, actions_of, refusal_or_error
from .serving import answer, served
from .shop import Shop

pytestmark = pytest.mark.slow


class Order(BaseModel):
    to: str
    sum: str

    @field_validator("sum")
    @classmethod
    def _is_small(cls, text):
        assert float(text) < 5, "at most 5"
        return text


def error_result(text):
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def a_handlers_own_validation_error():
    with pytest.raises(ValueError, match="required") as error:
        Order()
    return error.value


@pytest.mark.parametrize("kind", [{}, {"repeatable": True}, {"read_only": True}])
async def test_an_error_spends_no_money(live, shop, task, through, kind):
    mcp = await through(tools={"pay": TOOLS["pay"] | kind})
    for shop.trouble, to in (("tool", "al@acme.example"), ("protocol", "bo@acme.example")):
        await refusal_or_error(mcp, ORDER | {"to": to})
    assert await actions_of(live, task) == ["unknown"] * 2
    assert not (await live.tenant.balance(task)).get("spent")


@pytest.mark.parametrize(
    ("text", "structured", "more", "state", "note"),
    [
        ("Error: declined", None, {}, "unknown", "may have taken effect"),
        ('{"error": "declined"}', None, {}, "unknown", "may have taken effect"),
        ("See the data", {"success": False}, {}, "unknown", "may have taken effect"),
        ("Error: declined", None, {"errors_change_nothing": True}, "not_done", "had no effect"),
        ("Paid with no error", {"error": None}, {}, "done", "Paid"),
    ],
)
async def test_a_failure_without_the_error_flag_is_not_done(
    live, shop, task, through, text, structured, more, state, note
):
    mcp, content = await through(**more), [TextContent(text=text)]
    shop.trouble = CallToolResult(content=content, structured_content=structured)
    assert note in (await mcp.call_tool("pay", {"order": ORDER})).content[-1].text
    assert await actions_of(live, task) == [state]


async def test_a_call_that_http_turns_away_is_not_done_and_can_be_repeated(
    live, shop, task, through
):
    mcp, statuses = await through(), (401, 403, 404, 429)
    for status in statuses:
        shop.http_answers["tools/call"] = PlainTextResponse(
            "no scope", status, {"Retry-After": "7"}
        )
        said = await refusal_or_error(mcp)
        assert all(part in said for part in (f"HTTP {status}", "no scope", "7 seconds"))
    assert await actions_of(live, task) == ["not_done"] * len(statuses)
    shop.http_answers.clear()
    await answer(mcp, "pay", order=ORDER)
    assert await live.tenant.balance(task) == {"spent": 10, "left": 40}


async def test_a_listing_that_is_rejected_says_why_and_reserves_nothing(live, shop, task, through):
    mcp = await through()
    await answer(mcp, "look")
    for status in (429, 401):
        shop.http_answers["tools/list"] = PlainTextResponse("", status)
        assert f"HTTP {status}" in await refusal_or_error(mcp)
    assert await actions_of(live, task) == []


async def test_invalid_arguments_are_not_done_and_the_model_sees_why(live, shop, task, through):
    mcp = await through()
    troubles = [
        MCPError(INVALID_PARAMS, "no such account"),
        error_result("MCP error -32602: Input validation error: no such account"),
    ]
    for shop.trouble in troubles:
        assert "no such account" in await refusal_or_error(mcp)
    assert "is not of type" in await refusal_or_error(mcp, ORDER | {"sum": 10})
    assert await actions_of(live, task) == ["not_done"] * 2


async def test_the_python_sdks_own_validation_is_not_done(live, task, through):
    server = MCPServer("bank")

    @server.tool()
    def pay(order: Order) -> str:
        return "paid"

    async with served(server.streamable_http_app()) as url:
        mcp = await through(url=url, tools={"pay": TOOLS["pay"]})
        assert "at most 5" in await refusal_or_error(mcp)
    assert await actions_of(live, task) == ["not_done"]


async def test_what_may_have_run_stays_unknown(live, shop, task, through):
    mcp = await through(tools={"pay": TOOLS["pay"] | {"timeout": "1s"}})
    troubles = [
        "slow",
        a_handlers_own_validation_error(),
        MCPError(INVALID_PARAMS, "Invalid structured content for tool pay"),
        error_result("MCP error -32602: Output validation error: no receipt"),
    ]
    for number, shop.trouble in enumerate(troubles):
        await refusal_or_error(mcp, ORDER | {"to": f"a{number}@acme.example"})
    shop.http_answers["tools/call"] = PlainTextResponse("", 503)
    assert "HTTP 503" in await refusal_or_error(mcp)
    assert await actions_of(live, task) == ["unknown"] * 5


async def test_a_status_that_proves_nothing_is_named_and_stays_unknown(live, shop, task, through):
    mcp = await through()
    for status in (408, 409):
        shop.http_answers["tools/call"] = PlainTextResponse("", status)
        order = ORDER | {"to": f"a{status}@acme.example"}
        assert f"HTTP {status}" in await refusal_or_error(mcp, order)
    assert await actions_of(live, task) == ["unknown"] * 2


async def test_a_refused_connection_means_that_nothing_happened():
    async with served(Shop().app()) as url:
        line = UpstreamConnection(
            Gateway.of({"upstreams": {"shop": {"url": url, "tools": TOOLS}}}), "shop"
        )
        await line.tools()
    async with aclosing(line):
        with pytest.raises(NothingHappened, match="cannot be reached"):
            await line.call("pay", {"order": ORDER}, line.upstream.tools["pay"])


def broken(guard, upstream):
    raise PermissionError("the vault refused opensesame")


async def test_a_hook_that_fails_is_named_and_reserves_nothing(live, task, through, caplog):
    said = await refusal_or_error(await through(credentials=f"{__name__}:broken"))
    assert "credentials hook failed" in said
    assert "PermissionError in test_gateway_errors.py" in caplog.text
    assert "opensesame" not in said + caplog.text
    assert await actions_of(live, task) == []
