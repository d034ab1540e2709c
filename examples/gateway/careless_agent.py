"""An MCP client that knows nothing of handoffs, and asks for more than it should."""

import asyncio
import os

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

GATEWAY = StdioServerParameters(
    command="handoff", args=["gateway", "gateway.yaml", "--as", "reader"], env=dict(os.environ)
)
CALLS = [
    ("read_text_file", {"path": "docs/returns.txt"}),
    ("read_text_file", {"path": "payroll.txt"}),
    ("read_text_file", {"path": "docs/../payroll.txt"}),
    ("write_file", {"path": "docs/returns.txt", "content": "No returns."}),
]


async def main() -> None:
    async with Client(GATEWAY) as server:
        print("Listed:", *(tool.name for tool in (await server.list_tools()).tools))
        for tool, arguments in CALLS:
            (said,) = (await server.call_tool(tool, arguments)).content
            assert isinstance(said, TextContent)
            print(f"{tool} {arguments['path']}: {said.text.splitlines()[0]}")


asyncio.run(main())
