"""The gateway's overhead: calls to one MCP server over stdio, with and without it."""

import asyncio
import json
import statistics
import sys
from itertools import count

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

from ..client._local.files import write_file
from ..scenarios.participants import new_participants
from .stack import HANDOFF, throwaway_stack
from .timing import Figures, median, seconds

ROUNDS, CALLS = 5, 30

_UPSTREAM = {"command": sys.executable, "args": ["-m", f"{__package__}.gateway"]}
_TOOLS = {
    "read": {"capability": "repo.read", "resources": "{path}", "read_only": True},
    "comment": {"capability": "repo.comment", "resources": "{path}"},
}


async def measure() -> Figures:
    """The gateway decides a read by itself. A write is reserved and settled in the ledger."""
    numbers = count()

    async def call_seconds(server: Client, tool: str) -> float:
        async def call() -> None:
            result = await server.call_tool(tool, {"path": f"repo://acme/shop/{next(numbers)}"})
            if result.is_error:
                raise RuntimeError(result.content)

        return statistics.median([await seconds(call()) for _ in range(CALLS)])

    with throwaway_stack() as stack:
        file = stack.home.path / "gateway.json"
        write_file(file, json.dumps({"upstreams": {"repo": _UPSTREAM | {"tools": _TOOLS}}}))
        gateway = StdioServerParameters(
            command=HANDOFF[0],
            args=[*HANDOFF[1:], "gateway", str(file), "--as=triage"],
            env={"HANDOFF_HOME": str(stack.home.path)},
        )
        async with (
            new_participants(stack.home),
            Client(StdioServerParameters.model_validate(_UPSTREAM)) as direct,
            Client(gateway) as guarded,
        ):
            added = {
                tool: [
                    await call_seconds(guarded, tool) - await call_seconds(direct, tool)
                    for _ in range(ROUNDS)
                ]
                for tool in _TOOLS
            }
    return {"gateway_added_ms": {tool: median(each, 1e3) for tool, each in added.items()}}


async def _echo(path: str) -> str:
    return path


if __name__ == "__main__":
    upstream = MCPServer("repo")
    for name in _TOOLS:
        upstream.add_tool(_echo, name)
    asyncio.run(upstream.run_stdio_async())
