"""An MCP proxy that puts the guard in front of any MCP server. See docs/how-to/mcp-gateway.md.

- `file/`: the configuration. `drafting` generates a first version, with `reviewed/` bindings.
- `server`, `handlers`: the MCP server that agents call. `connecting` is the agent's side.
- `caller` checks and forwards one agent's tool calls, and `content` its requests for resources
  and prompts, under `permissions`. `recorded` rebuilds a result for a retry.
- `agent`, `exchanges`: the way back to an agent's client, between requests and during one.
  `backlog` bounds what waits for it.
- `upstream/`: the connection to a proxied server. `credentials` finds its secrets, and `paths`
  says how it reads a path.
"""

from .connecting import connect, token_for
from .file import Gateway
from .server import http_app, server_for

__all__ = ["Gateway", "connect", "http_app", "server_for", "token_for"]
