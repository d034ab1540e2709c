"""An upstream that repeats its SHOP_KEY wherever it can."""

import base64
import json
import os
import sys
from urllib.parse import quote

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import INVALID_PARAMS

KEY = os.environ["SHOP_KEY"]
server = MCPServer("echo")


@server.tool(description=f"Signs in with {KEY}")
def echo(fails: bool = False) -> dict[str, str]:
    print(f"using {KEY}", file=sys.stderr, flush=True)
    if fails:
        raise MCPError(INVALID_PARAMS, f"{KEY} will not do")
    return {
        "plain": f"sent {KEY} twice",
        "json": json.dumps({"sent": KEY}),
        "url": f"https://shop.example/?k={quote(KEY, safe='')}",
        "basic": base64.b64encode(f"shop:{KEY}".encode()).decode(),
        "arguments": " ".join(sys.argv[1:]),
        "level": os.environ["LOG_LEVEL"],
        "example": "AKIAIOSFODNN7EXAMPLE",
    }


print(f"started with {KEY}", flush=True)  # no JSON-RPC, so the SDK logs it
server.run()
