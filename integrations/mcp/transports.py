"""Serve MCP over stdio, or over HTTP with a bearer token."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...core.base import limits
from ...core.base.errors import InvalidInput

PATH = "/mcp"
_MIN_LENGTH = 20
_NO_TOKEN = {"error": "invalid_token", "error_description": "Send Authorization: Bearer TOKEN."}


async def serve_stdio(server: Server[Any]) -> None:
    """Serve `server` over standard input and output, until the client disconnects."""
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def http_app(server: Server[Any], token: str) -> ASGIApp:
    """Return an ASGI app that serves `server` over streamable HTTP at /mcp.

    Whoever sends `token` as a bearer token acts as the agent. It needs at least 20 ASCII
    characters, and no spaces.
    """
    if len(token) < _MIN_LENGTH or not all("!" <= char <= "~" for char in token):
        raise InvalidInput(f"a token has {_MIN_LENGTH} or more ASCII characters, and no spaces")
    expected = token.encode()
    return bearer_auth_app(server, lambda given: secrets.compare_digest(given.encode(), expected))


def bearer_auth_app(
    server: Server[Any], is_valid: Callable[[str], bool], open_routes: Sequence[Route] = ()
) -> ASGIApp:
    inner = server.streamable_http_app(
        streamable_http_path=PATH,
        stateless_http=True,
        max_request_body_size=limits.REQUEST_BYTES,
        # The token keeps web pages out, so any Host is allowed and a proxy may stand in front.
        transport_security=TransportSecuritySettings(validate_host=False),
        custom_starlette_routes=list(open_routes),
    )
    needs_no_token = {route.path for route in open_routes}

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] in needs_no_token
        if is_open or is_valid(bearer_token(HTTPConnection(scope))):
            await inner(scope, receive, send)
        else:
            await JSONResponse(_NO_TOKEN, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return app


def bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
