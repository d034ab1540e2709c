"""The MCP server."""

from ...integrations.mcp import server_for
from ..acting import act
from ..options import As, Json


def mcp(name: As = None, as_json: Json = False) -> None:
    """It speaks over standard input and output, and signs with that agent's key."""
    act(name, lambda client: server_for(client).run_stdio_async())
