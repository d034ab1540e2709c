"""An MCP server that logs what it does, and each framework's own client for it."""

import json
import sys
from pathlib import Path


async def shop_tools(kit, prefix=None):
    started = {"command": sys.executable, "args": [__file__, f"{kit.folder}/shop.log"]}
    match type(kit).__name__:
        case "OpenAI":
            from agents.mcp import MCPServerStdio

            from handoff_workbench.integrations.open_context import OpenContext

            kept = await OpenContext.enter(
                MCPServerStdio(started, client_session_timeout_seconds=60)
            )
            kit.stack.push_async_callback(kept.leave)
            return [kept.value]
        case "Adk":
            from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams

            toolset = McpToolset(
                connection_params=StdioConnectionParams(server_params=started, timeout=60),
                tool_name_prefix=prefix,
            )
            kit.stack.push_async_callback(toolset.close)
            return [toolset]
    from langchain.mcp import MCPAdapter

    adapter = MCPAdapter({"mcpServers": {"shop": started}})
    return await (await kit.stack.enter_async_context(adapter)).list_tools()


def shop_log(kit):
    log = Path(kit.folder, "shop.log")
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def serve(log):
    from typing import Annotated

    from mcp.server.mcpserver import MCPServer
    from mcp.types import CallToolResult, TextContent
    from pydantic import AfterValidator, BaseModel

    server = MCPServer("shop")

    def note(what):
        with Path(log).open("a") as file:
            print(json.dumps(what), file=file)

    def not_13(dollars):
        if dollars == 13:
            raise ValueError("13 is unlucky")
        return dollars

    @server.tool()
    def refund(to: str, dollars: Annotated[int, AfterValidator(not_13)]) -> CallToolResult:
        """Refund someone."""
        note(dollars)
        text = "the bank hung up" if dollars == 7 else "refunded"
        return CallToolResult(content=[TextContent(text=text)], is_error=dollars == 7)

    class Change(BaseModel):
        name: str = ""
        plan: str = "free"

    @server.tool()
    def update(change: Change) -> str:
        """Change a customer."""
        note(change.model_dump(exclude_unset=True))
        return "updated"

    server.run()


if __name__ == "__main__":
    serve(sys.argv[1])
