"""An upstream for the gateway's tests. It lists two tools a page, and notes every call."""

import asyncio
import os

from mcp import MCPError, types
from mcp.server import Server

from handoff_workbench.integrations.mcp import serve_stdio

ITEM = {"item": {"type": "string", "default": "shop://acme/hats"}}
ORDER = {"properties": {"to": {"type": "string"}, "sum": {"type": "string"}}, "type": "object"}
SCHEMAS = {
    "look": {"properties": ITEM},
    "pay": {"properties": {"order": {"$ref": "#/$defs/Order"}}, "$defs": {"Order": ORDER}},
    "wipe": {},
    "unbound": {},
    "whoami": {},
}


class Shop:
    def __init__(self):
        self.calls, self.schemas, self.trouble = [], dict(SCHEMAS), None
        self.began, self.cut = asyncio.Event(), asyncio.Event()
        self.listing = asyncio.Event()
        self.listing.set()
        self.server = Server("shop", on_list_tools=self.tools, on_call_tool=self.call)

    async def tools(self, _, asked):
        await self.listing.wait()
        start = int(asked.cursor or 0) if asked else 0
        page = list(self.schemas.items())[start : start + 2]
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, input_schema={"type": "object"} | it) for name, it in page
            ],
            next_cursor=str(start + 2) if start + 2 < len(self.schemas) else None,
        )

    async def call(self, context, asked):
        self.calls.append((asked.name, asked.arguments))
        said = f"did {asked.name}"
        if "die@" in str(asked.arguments):
            os._exit(1)
        if asked.name == "whoami":
            said = context.request.headers["Authorization"] if context.request else str(os.getpid())
        if self.trouble == "protocol":
            raise MCPError(types.INTERNAL_ERROR, "the key sesame is wrong")
        if self.trouble == "slow":
            self.began.set()
            try:
                await asyncio.sleep(60)
            finally:
                self.cut.set()
        content = [types.TextContent(text=said)]
        return types.CallToolResult(content=content, is_error=self.trouble == "tool")


if __name__ == "__main__":
    asyncio.run(serve_stdio(Shop().server))
