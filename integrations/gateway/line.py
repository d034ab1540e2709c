"""One caller's line to one upstream, so that callers share neither state nor credentials."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client as McpClient
from mcp import ConnectionClosedError, MCPError, RequestTimeoutError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, Tool

from ...client import Guard, NothingHappened
from ...client.connection import http_client
from ...core.bindings import Binding
from ...core.errors import HandoffError, InvalidInput
from ...core.model import InvalidField, located
from ...core.text import nearest, quoted
from ...core.tool_schemas import flattened
from ..kept import Kept
from .file import Gateway

_log = logging.getLogger(__name__)
_PATIENCE = 60  # seconds to connect and list
_PAGES = 100


class UpstreamFailed(HandoffError):
    """Its text is for the agent. The cause may hold a credential, so it is only logged."""


class NotSent(UpstreamFailed, NothingHappened):
    pass


class Line:
    def __init__(self, gateway: Gateway, name: str, guard: Guard | None = None) -> None:
        self._gateway, self._name, self._guard = gateway, name, guard
        self.upstream = gateway.upstreams[name]
        self._client: Kept[McpClient] | None = None
        self._tools: dict[str, Tool] = {}
        self._one_at_a_time = asyncio.Lock()
        self._running = 0

    async def aclose(self) -> None:
        async with self._one_at_a_time:
            await self._hang_up()

    async def tools(self, fresh: bool = True) -> dict[str, Tool]:
        """All that the upstream lists. One that has died since is started again."""
        async with self._one_at_a_time:
            if self._client and self._client.is_open:
                try:
                    known = self._tools and not fresh
                    return self._tools if known else await self._list(self._client.value)
                except Exception as error:
                    if isinstance(error, TimeoutError) and self._running:
                        return self._tools  # it may only be busy, and that call has its own limit
                    self._failed("is gone, and is connected again", error)
            await self._hang_up()
            try:
                async with asyncio.timeout(_PATIENCE):
                    self._client = await Kept.enter(self._connection())
                    return await self._list(self._client.value)
            except Exception as error:
                await self._hang_up()
                raise self._failed("cannot be reached", error) from error

    def bound(self, name: str) -> Tool:
        """Raises if the binding no longer fits, since a renamed parameter would go unchecked."""
        where = ("upstreams", self._name, "tools", name)
        if (tool := self._tools.get(name)) is None:
            guess = nearest(name, self._tools)
            mend = f"did you mean {quoted(guess)}?" if guess else "remove it"
            raise InvalidInput(located(where, f"the server has no such tool; {mend}"))
        try:
            self.upstream.tools[name].require_parameters(flattened(tool.input_schema)["properties"])
        except InvalidField as error:
            raise InvalidInput(located((*where, *error.location), str(error))) from None
        return tool

    async def call(self, name: str, arguments: dict[str, Any], binding: Binding) -> CallToolResult:
        if (client := self._client) is None:
            raise NotSent(f"The server {self._name} cannot be reached.")
        self._running += 1
        try:
            return await client.value.call_tool(name, arguments, binding.timeout.total_seconds())
        except RequestTimeoutError as error:
            raise self._failed("did not answer in time", error) from error
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                raise self._failed(f"answered with the error {error.code}", error) from error
            await client.leave()
            raise self._failed("stopped during the call", error) from error
        finally:
            self._running -= 1

    async def read(self, name: str, arguments: dict[str, Any], binding: Binding) -> CallToolResult:
        """A call with no effect. If the upstream has died, or its credentials ran out, try anew."""
        before = self._client
        try:
            return await self.call(name, arguments, binding)
        except UpstreamFailed as error:
            if isinstance(error.__cause__, RequestTimeoutError):
                raise
            await self.tools()
            if self._client is before:
                raise
        self.bound(name)
        return await self.call(name, arguments, binding)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[McpClient]:
        it = self.upstream.filled({**os.environ, **await self._credentials()})
        async with AsyncExitStack() as stack:
            server: Any
            if it.url:
                http = await stack.enter_async_context(http_client(it.url))
                http.headers.update(it.headers)
                http.timeout = httpx2.Timeout(_PATIENCE, read=None)  # a call has its binding's
                server = streamable_http_client(it.url, http_client=http)
            else:
                program, *words = it.command
                folder = self._gateway.folder
                server = StdioServerParameters(command=program, args=words, env=it.env, cwd=folder)
            client = McpClient(server, cache=None, validate_tool_results=False)
            yield await stack.enter_async_context(client)

    async def _credentials(self) -> Mapping[str, str]:
        if self._guard is None or (hook := self._gateway.hook_of(self._name)) is None:
            return {}
        try:
            given = await asyncio.to_thread(hook, self._guard, self._name)
            return {**(await given if inspect.isawaitable(given) else given)}
        except Exception as error:
            raise InvalidInput(f"its hook {self.upstream.credentials} failed: {error!r}") from error

    async def _list(self, client: McpClient) -> dict[str, Tool]:
        found: dict[str, Tool] = {}
        cursor = None
        async with asyncio.timeout(_PATIENCE):
            for _ in range(_PAGES):
                page = await client.list_tools(cursor=cursor)
                found |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    self._tools = found
                    return found
        raise InvalidInput(f"its list of tools has more than {_PAGES} pages")

    async def _hang_up(self) -> None:
        client, self._client, self._tools = self._client, None, {}
        if client:
            await client.leave()

    def _failed(self, how: str, cause: BaseException) -> UpstreamFailed:
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        _log.warning(
            "The upstream %s %s: %s", self._name, how, quoted(str(cause) or repr(cause), 500)
        )
        return UpstreamFailed(f"The server {self._name} {how}.")
