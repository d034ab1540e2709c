"""An MCP proxy that puts the guard in front of any MCP server. See docs/how-to/mcp-gateway.md.

- `file`: the configuration. `drafting` generates a first version of it.
- `server`: the MCP server that agents call. `connecting` is the agent's side.
- `caller`: checks and forwards one agent's calls.
- `upstream`, `credentials`, `rejections`: the connection to a proxied server.
"""

from .connecting import connect, token_for
from .file import Gateway
from .server import http_app, server_for

__all__ = ["Gateway", "connect", "http_app", "server_for", "token_for"]
