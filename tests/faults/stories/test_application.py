"""The stories' own retries must not make up for a client or a gateway that fails."""

from types import SimpleNamespace

import pytest
from mcp.types import CallToolResult, TextContent

from handoff_workbench.client import Unreachable

from .application import Application
from .bank import Bank, BankError
from .tools import gateway_tool


async def test_a_client_that_gives_up_at_once_fails_its_story(tmp_path):
    errors = [Unreachable("No answer")]

    async def fails_once():
        if errors:
            raise errors.pop()

    with pytest.raises(AssertionError, match="gave up after"):
        await Application({}, Bank(tmp_path / "effects"), "").call(fails_once)


@pytest.mark.parametrize(
    ("text", "raised"), [("fails after paying", BankError), ("Internal error", AssertionError)]
)
async def test_only_the_banks_own_failures_count_as_a_tool_that_failed(text, raised):
    async def call_tool(*_):
        return CallToolResult(content=[TextContent(text=text)], is_error=True)

    with pytest.raises(raised, match=text):
        await gateway_tool(SimpleNamespace(call_tool=call_tool))(1, "h_1", 10)
