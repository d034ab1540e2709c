import pytest
from mcp import Client
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

from handoff_workbench.core.tools.results import error_text, is_error, was_rejected


class Receipt(BaseModel):
    number: int


@pytest.mark.parametrize(
    ("tool", "arguments", "rejected"),
    [
        ("pay", {"cents": "many"}, True),
        ("pay-out", {}, True),
        ("missing", {}, True),
        ("pay", {"cents": 1}, False),
    ],
)
async def test_only_the_python_sdks_own_refusals_show_that_nothing_ran(tool, arguments, rejected):
    def pay(cents: int) -> str:
        try:
            return str(Receipt(number="none"))
        except ValueError as error:
            raise ToolError(str(error)) from None

    server = MCPServer("bank")
    server.add_tool(pay)
    server.add_tool(pay, name="pay-out")
    async with Client(server) as client:
        result = await client.call_tool(tool, arguments)
    for form in (result, result.model_dump(), result.model_dump(by_alias=True)):
        assert is_error(form)
        assert was_rejected(error_text(form)) is rejected


@pytest.mark.parametrize(
    ("text", "rejected"),
    [
        ("MCP error -32602: Input validation error: Invalid arguments for tool pay: …", True),
        ("MCP error -32602: Tool pay not found", True),
        ("Input validation error: 'to' is a required property", True),
        ("MCP error -32602: Output validation error: Invalid structured content for tool", False),
        ("MCP error -32602: Tool pay has an output schema but no structured content", False),
        ("Paid, but the receipt failed. Input validation error: no address", False),
    ],
)
def test_an_error_about_the_result_is_no_rejection(text, rejected):
    assert was_rejected(text) is rejected


@pytest.mark.parametrize(
    "result", [None, "isError", {"is_error": True}, {"isError": False, "content": []}]
)
def test_other_results_are_no_mcp_errors(result):
    assert not is_error(result)
