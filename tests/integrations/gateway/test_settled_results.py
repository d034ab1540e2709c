"""A retry gets what a person has settled, in a form that the official client accepts."""

import pytest
from mcp.server import MCPServer
from pydantic import BaseModel

from handoff_workbench.integrations.mcp.failures import META

from ..serving import served, text_of

BINDING = {
    "capability": "pay",
    "recipients": "bo@acme.example",
    "amount": "1 USD",
    "key": "{order}",
}


class Paid(BaseModel):
    number: int


@pytest.mark.parametrize(
    ("returns", "settled", "structured"),
    [(str, "paid", {"result": "paid"}), (Paid, {"number": 7}, {"number": 7}), (Paid, "paid", None)],
)
async def test_a_settled_result_fits_the_output_schema_or_says_that_the_call_is_done(
    live, through, returns, settled, structured
):
    server, calls = MCPServer("bank"), []

    @server.tool()
    def pay(order: int) -> returns:
        calls.append(order)
        raise TimeoutError

    async with served(server.streamable_http_app(stateless_http=True)) as url:
        mcp = await through(url=url, tools={"pay": BINDING})
        assert (await mcp.call_tool("pay", {"order": 1})).is_error
        unknown = await anext(live.client("ana").actions(state="unknown"))
        await unknown.settle(done=True, result=settled)
        result = await mcp.call_tool("pay", {"order": 1})
    assert (calls, result.structured_content, result.is_error) == ([1], structured, not structured)
    if result.is_error:
        assert result.meta[META]["code"] == "already_exists"
        assert 'is done already, and was settled with the result "paid"' in text_of(result)
