"""What the gateway's tests share."""

import sys
from pathlib import Path

from .serving import text_of

TOOLS = {
    "look": {"capability": "read", "resources": "{item}", "read_only": True},
    "whoami": {"capability": "read", "read_only": True},
    "pay": {"capability": "pay", "recipients": "{order.to}", "amount": "{order.sum} USD"},
    "wipe": {"capability": "wipe"},
}
ORDER = {"to": "bo@acme.example", "sum": "10.00"}
PROGRAM = {"command": [sys.executable, str(Path(__file__).with_name("shop.py"))]}


async def actions_of(live, task):
    return [each.state async for each in live.client("ana").actions(under=task.id)]


async def refusal_or_error(mcp, order=ORDER):
    result = await mcp.call_tool("pay", {"order": order})
    assert result.is_error
    return text_of(result)
