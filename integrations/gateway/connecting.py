"""Connect an agent to a gateway over HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx2
from anyio import BrokenResourceError, ClosedResourceError
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client

from ...client import Guard, Refused, Unreachable
from ...client._transport.connection import http_client
from ...core.authority.refusals import Code, Refusal
from ...core.base.text import visible
from ..mcp.transports import PATH
from .server import CONNECTIONS
from .upstream.transport import MESSAGE_BYTES

_MAX_PROOFS = 5


async def token_for(url: str, guard: Guard, *, to: str) -> str:
    """Return a bearer token for the gateway at `url`, with the authority that `guard` holds.

    `to` is the gateway's identity. Raises `Refused` if the gateway rejects the proof, and
    `Unreachable` if none answers or it cannot reach the service.
    """
    async with http_client(_root(url)) as http:
        for _ in range(_MAX_PROOFS):
            try:
                response = await http.post(CONNECTIONS, content=guard.prove(to))
                if response.is_success:
                    return str(response.json()["token"])
                refusal = Refusal.model_validate_json(response.content)
            except (httpx2.TransportError, ValueError, KeyError, TypeError):
                raise Unreachable(f"No gateway answers at {visible(url)}.") from None
            if refusal.code == Code.UNAVAILABLE:  # `take` would fail its handoff for a refusal
                raise Unreachable(f"The gateway at {visible(url)} says: {visible(refusal.detail)}")
            # A new proof counts as used if the gateway had to send it to the service twice.
            if refusal.code != Code.KEY_REUSED:
                break
    raise Refused(refusal)


@asynccontextmanager
async def connect(url: str, guard: Guard, *, to: str) -> AsyncIterator[McpClient]:
    """Yield an MCP client whose calls go through the gateway at `url`, under `guard`'s authority.

    `to` is the gateway's identity. The token is given up when the block ends.
    """
    raised: BaseException | None = None
    is_open = False
    async with http_client(_root(url)) as http:
        http.headers["Authorization"] = f"Bearer {await token_for(url, guard, to=to)}"
        http.timeout = httpx2.Timeout(None, connect=5)  # the gateway times each call
        transport = streamable_http_client(
            _root(url) + PATH, http_client=http, max_sse_event_size=MESSAGE_BYTES
        )
        try:
            async with McpClient(transport) as mcp:
                is_open = True
                try:
                    yield mcp
                except Exception as error:
                    raised = error
                except asyncio.CancelledError as error:
                    raised = error
                    raise
        except* (BrokenResourceError, ClosedResourceError):
            if not is_open:  # else a reply came while the MCP client was closing
                raise
        finally:
            with suppress(httpx2.TransportError):
                await http.delete(CONNECTIONS, timeout=15)
    # Raised out here, since the MCP client would wrap it in groups, which `except` and `take` miss.
    if raised:
        raise raised


def _root(url: str) -> str:
    return url.strip().rstrip("/").removesuffix(PATH)
