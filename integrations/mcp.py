"""An MCP server that runs beside one agent, and reads as it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from ..client import Client, HandoffError, State

__all__ = ["server_for"]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)


def server_for(workbench: Client) -> MCPServer:
    server = MCPServer("handoff-workbench", log_level="WARNING")

    @server.tool(annotations=_READS)
    async def list_offers() -> list[str]:
        """The ids of the handoffs that are offered to you now, newest first."""
        with _told_to_the_model():
            offers = workbench.handoffs(state=State.OFFERED, receiver=workbench.name)
            return [each.id async for each in offers]

    @server.tool(annotations=_READS)
    async def read_handoff(handoff: Annotated[str, Field(description="Its id, h_…")]) -> str:
        """Where a handoff stands, and its goal, authority and terms. Its signatures are checked."""
        with _told_to_the_model():
            found = await workbench.get(handoff)
            return f"It is {found.state}. {found.status.outlook}\n\n{await found.brief()}"

    return server


@contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except HandoffError as error:
        raise ToolError(str(error)) from None  # the text of any other is hidden
