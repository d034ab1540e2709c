"""The guard in front of any MCP server. See docs/how-to/mcp-gateway.md."""

from .file import Gateway
from .joining import connect, token_for
from .server import http_app, server_for

__all__ = ["Gateway", "connect", "http_app", "server_for", "token_for"]
