"""The gateway as an MCP server. It has tools and nothing else, so all else is denied."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ...client import Client, Guard, Unreachable
from ...client.guard.proxying import has_ended
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.encoding import digest
from ...core.base.errors import HandoffError
from ..mcp.failures import PATIENCE
from ..mcp.transports import app_admitting, bearer_of
from .caller import Caller
from .file import Gateway
from .upstream import Line

CONNECTIONS = "/connections"
_EACH = 32  # connections of one agent, since each may run the upstreams' programs

_Context = ServerRequestContext[Any, Any]


def server_for(gateway: Gateway, guard: Guard, *, wait: float = PATIENCE) -> Server[Any]:
    """For one caller. After `wait` seconds, a call that needs approval answers "pending"."""
    return _server(
        lambda: aclosing(Caller(gateway, guard, wait)), lambda call: call.lifespan_context
    )


def http_app(gateway: Gateway, workbench: Client, *, wait: float = PATIENCE) -> ASGIApp:
    """For any agent that proves what it holds. `workbench` acts as a tool server."""
    callers = _Callers(gateway, workbench, wait)
    server = _server(lambda: aclosing(callers), callers.behind)
    door = Route(CONNECTIONS, callers.answer, methods=["POST", "DELETE"])
    return app_admitting(server, callers.knows, [door])


async def check(gateway: Gateway) -> None:
    """Find at the start what a caller would run into. Behind a hook, that needs a caller."""
    for name, upstream in gateway.upstreams.items():
        if gateway.hook_of(name) is None:
            async with aclosing(Line(gateway, name)) as line:
                await line.tools()
                for tool in upstream.tools:
                    line.bound(tool)


def _server(
    opened: Callable[[], AbstractAsyncContextManager[Any]], caller: Callable[[_Context], Caller]
) -> Server[Any]:
    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[Any]:
        async with opened() as state:
            yield state

    async def list_tools(context: _Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await caller(context).tools())

    async def call(context: _Context, asked: types.CallToolRequestParams) -> types.CallToolResult:
        request = str(context.request_id)
        return await caller(context).call(asked.name, asked.arguments or {}, request)

    async def cancelled(context: _Context, notice: types.CancelledNotificationParams) -> None:
        caller(context).cancelled(str(notice.request_id))

    server = Server(
        "handoff-gateway", lifespan=lifespan, on_list_tools=list_tools, on_call_tool=call
    )
    server.add_notification_handler(
        "notifications/cancelled", types.CancelledNotificationParams, cancelled
    )
    return server


class _Callers:
    """A proof ends up in the ledger, so it is no secret. It is traded for a token that is."""

    def __init__(self, gateway: Gateway, workbench: Client, patience: float) -> None:
        self._gateway, self._workbench, self._patience = gateway, workbench, patience
        self._by_token: dict[str, Caller] = {}

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._drop, list(self._by_token)))

    def knows(self, token: str) -> bool:
        return _hashed(token) in self._by_token

    def behind(self, context: _Context) -> Caller:
        caller = context.request and self._by_token.get(_hashed(bearer_of(context.request)))
        if not isinstance(caller, Caller):
            raise MCPError(types.INVALID_REQUEST, "This connection has been closed.")
        return caller

    async def answer(self, request: Request) -> Response:
        if request.method == "DELETE":
            await self._drop(_hashed(bearer_of(request)))
            return Response(status_code=204)
        try:
            token = await self._admit(await _proof_in(request))
        except Refused as no:
            return JSONResponse(no.refusal.plain(), 403)
        except HandoffError as error:
            code = Code.UNAVAILABLE if isinstance(error, Unreachable) else Code.NOT_ALLOWED
            said = refuse(code, f"the proof cannot be checked: {error}", "Try a new one.")
            return JSONResponse(said.refusal.plain(), 503 if code is Code.UNAVAILABLE else 403)
        return JSONResponse({"token": token}, 201, {"Cache-Control": "no-store"})

    async def _admit(self, proof: str) -> str:
        guard, token = await self._workbench.admit(proof), secrets.token_urlsafe(32)
        self._by_token[_hashed(token)] = Caller(self._gateway, guard, self._patience)
        # One that has ended is kept until there is no room, so that its agent is told why.
        own = {
            key: it.guard for key, it in self._by_token.items() if it.guard.holder == guard.holder
        }
        if len(own) > _EACH:
            await self._drop(max(own, key=lambda key: has_ended(own[key])))
        return token

    async def _drop(self, key: str) -> None:
        if caller := self._by_token.pop(key, None):
            await caller.aclose()
            await caller.guard.close()


def _hashed(token: str) -> str:
    return digest(token.encode())


async def _proof_in(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > limits.TOKEN_REQUEST_BYTES:
            break  # `admit` says so
    return body.decode(errors="replace")
