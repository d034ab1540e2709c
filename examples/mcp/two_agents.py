"""A complete handoff, using only MCP tool calls."""

import asyncio
import os
from typing import Any

from mcp import Client, StdioServerParameters


def server_of(agent: str) -> Client:
    arguments = ["mcp", "--as", agent]
    return Client(StdioServerParameters(command="handoff", args=arguments, env=dict(os.environ)))


async def call(server: Client, tool: str, **arguments: Any) -> Any:
    result = await server.call_tool(tool, arguments)
    if result.is_error:
        raise SystemExit(result.content)
    return result.structured_content


async def main() -> None:
    async with server_of("triage") as triage, server_of("reviewer") as reviewer:
        lockfile = "repo://acme/shop/requirements.txt"
        sent = await call(
            triage,
            "create_handoff",
            to="reviewer",
            goal="Review the lockfile for packages that are not pinned",
            capabilities=["repo.read"],
            resources=[lockfile],
            context={"lockfile": "flask==3.0.3\nrequests"},
        )
        handoff = sent["id"]
        print(f"Run: handoff approve {handoff}", flush=True)

        while (await call(triage, "wait_for_status", id=handoff, seconds=1))["state"] == "created":
            pass
        await call(reviewer, "take_handoff", handoff=handoff)
        await call(reviewer, "check_action", capability="repo.read", resources=[lockfile])
        await call(reviewer, "complete_handoff", handoff=handoff, output={"unpinned": ["requests"]})

        back = await call(triage, "wait_for_status", id=handoff)
        ended = await call(triage, "verify_handoff", handoff=handoff, version=back["version"])
        print(ended["state"], back["result"]["output"])


asyncio.run(main())
