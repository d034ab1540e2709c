"""A connection to an upstream. Each caller has its own, so no state or credential is shared."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from mcp import Client as McpClient
from mcp import ConnectionClosedError, MCPError, types
from mcp.shared.subscriptions import ToolsListChanged
from mcp.types import CallToolResult, Tool
from pydantic import ValidationError

from ....client import Guard, NothingHappened
from ....client._transport.clock import awake_timeout
from ....client.guard.folders import LOCAL_FOLDERS, Folders
from ....core.base.errors import HandoffError, InvalidInput
from ....core.base.model import InvalidField, with_location
from ....core.base.text import nearest, quoted
from ....core.redaction.filter import redact_known, redacted
from ....core.terms.call_identity import Call
from ....core.tools.bindings import Binding
from ....core.tools.schemas import flattened
from ...mcp.non_finite import marked
from ...open_context import OpenContext
from .. import reviewed
from ..agent import AgentClient, Features
from ..credentials import (
    Secrets,
    call_hook,
    find_credentials,
    redact_message,
    redact_tool,
    redacted_library_logs,
)
from ..exchanges import is_modern
from ..file import Gateway, Upstream
from ..paths import folders_of
from .rejections import (
    Rejection,
    classify_error,
    first_error,
    http_rejection,
    http_responses,
    is_own_error,
    why_not_connected,
)
from .relay import Relay
from .subscriptions import Subscriptions
from .transport import open_client

M = TypeVar("M")

_log = logging.getLogger(__name__)
_CONNECT_TIMEOUT = 60  # seconds to connect and list
_MAX_PAGES = 100
_ERROR_LENGTH = 4000
_RESERVED_META = ("handoff-workbench/", "io.modelcontextprotocol/")


class UpstreamFailed(HandoffError):
    """An upstream failed. The message is for the agent; the cause goes to the log."""


class NotRun(UpstreamFailed, NothingHappened):
    """The call never reached the tool."""


class _TimedOut(UpstreamFailed):
    pass


class UpstreamConnection:
    def __init__(
        self,
        gateway: Gateway,
        name: str,
        guard: Guard | None = None,
        agent: AgentClient | None = None,
    ) -> None:
        self._gateway, self._name, self._guard = gateway, name, guard
        self.upstream = gateway.upstreams[name]
        self._client: OpenContext[McpClient] | None = None
        self._tools: dict[str, Tool] = {}
        self._names: set[str] = set()
        """The names of all its tools, also of those that are switched off."""
        self._changes, self._listed_at = 0, -1
        """How often its tools have changed, in all and before they were last listed."""
        self._lock = asyncio.Lock()
        self._running = 0
        self._reconnect = False
        self._secrets = Secrets()
        self._relay = Relay(name, agent, self._secrets, self._note_change)
        self._features = Features()
        """What the upstream was told of the agent's client."""
        self.subscriptions = Subscriptions()
        self.folders: Folders | None = LOCAL_FOLDERS
        self.instructions: str | None = None

    async def aclose(self) -> None:
        async with self._lock:
            await self._disconnect()

    async def tools(self, fresh: bool = True) -> dict[str, Tool]:
        """Return the upstream's tools, and reconnect if it has died."""
        async with self._lock:
            reconnect = self._reconnect or self._features != self._relay.features
            if self._client and self._client.is_open and (self._running or not reconnect):
                if self._listed_at == self._changes and not fresh:
                    return self._tools
                try:
                    with http_responses() as responses:
                        return await self._list_tools(self._client.value)
                except Exception as error:
                    if isinstance(error, TimeoutError) and self._running:
                        return self._tools  # it may only be busy; that call has its own timeout
                    rejection = http_rejection(responses[-1]) if responses else None
                    # Disconnecting would leave the outcome of each running call unknown.
                    if rejection and (self._running or not rejection.reconnect):
                        raise self._rejection_error(rejection) from None
                    self._log_failure("is gone, and is connected again", error)
            before = self._tools
            await self._disconnect()
            if await self._connect() != before and before:
                await self._relay.publish(ToolsListChanged())
            return self._tools

    async def _connect(self) -> dict[str, Tool]:
        self._reconnect, self._features = False, self._relay.features
        try:
            with http_responses() as responses:
                async with awake_timeout(_CONNECT_TIMEOUT):
                    self._client = await OpenContext.enter(self._connection())
                    await self.subscriptions.start(self._client.value)
                    return await self._list_tools(self._client.value)
        except Exception as error:
            await self._disconnect()
            why = why_not_connected(error, responses, self.upstream)
            if isinstance(why, Rejection):
                raise self._rejection_error(why) from None
            how = f"cannot be reached, since {redacted(why, self._secrets)}"
            raise NotRun(self._log_failure(how, error)) from None

    def withholds(self, tool: str) -> bool:
        """Return whether the server has this tool, and the gateway does not serve it."""
        return tool in self._names and tool not in self.upstream.bindings

    def may_add(self, name: str) -> bool:
        """Return whether a missing tool may come later. A near miss is taken for a mistake."""
        has = self._client.value.server_capabilities.tools if self._client else None
        if name in self._tools or not (has and has.list_changed):
            return False
        is_misspelt = nearest(name, self._tools.keys() - self.upstream.tools.keys())
        # The reviewed servers have all their tools from the start.
        known = (reviewed.load(each)["tools"].get(name, {}) for each in reviewed.NAMES)
        capability = self.upstream.tools[name].capability
        return not is_misspelt and all(it.get("capability") != capability for it in known)

    def bound_tool(self, name: str) -> Tool:
        """Return a tool, or raise if its binding is stale: a renamed parameter goes unchecked."""
        where = ("upstreams", self._name, "tools", name)
        if (tool := self._tools.get(name)) is None:
            guess = nearest(name, self._tools)
            advice = f"did you mean {quoted(guess)}?" if guess else "remove it"
            raise InvalidInput(with_location(where, f"the server has no such tool; {advice}"))
        try:
            self.upstream.tools[name].require_parameters(flattened(tool.input_schema)["properties"])
        except InvalidField as error:
            raise InvalidInput(with_location((*where, *error.location), str(error))) from None
        return tool

    async def call(self, name: str, arguments: dict[str, Any], binding: Binding) -> CallToolResult:
        if (client := self._client) is None or not client.is_open:
            raise NotRun(f"The server {self._name} cannot be reached.")
        self._running += 1
        try:
            with http_responses() as responses, self._relay.forwarding(client.value) as meta:
                sent, progress = marked(arguments), self._relay.progress_callback()
                async with awake_timeout(binding.timeout.total_seconds()):
                    result = await client.value.call_tool(name, sent, None, progress, meta=meta)
        except TimeoutError as error:
            raise _TimedOut(self._log_failure("did not answer in time", error)) from None
        except Exception as error:
            if rejection := classify_error(error, responses):
                raise self._rejection_error(rejection) from None
            if responses and responses[-1].is_error:
                how = f"answered HTTP {responses[-1].status_code}"
            elif isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                text = f"{error.message} {error.data or ''}".strip()
                how = f"answered with the error {error.code}: {self._quoted(text, _ERROR_LENGTH)}"
            else:
                how, self._reconnect = "stopped during the call", True
            raise UpstreamFailed(self._log_failure(how, error)) from None
        finally:
            self._running -= 1
        return _without_reserved_meta(redact_message(result, self._secrets))

    async def read(self, name: str, arguments: dict[str, Any], binding: Binding) -> CallToolResult:
        """Make a read-only call. Retry once if the upstream died or its credentials expired."""
        before = self._client
        try:
            return await self.call(name, arguments, binding)
        except _TimedOut:
            raise
        except UpstreamFailed:
            with suppress(NotRun):  # the first failure says whether the tool ran
                await self.tools()
            if self._client in (before, None):
                raise
        self.bound_tool(name)
        return await self.call(name, arguments, binding)

    async def request(self, send: Callable[[McpClient, Any], Awaitable[M]]) -> M:
        """Make a request with no side effect. `send` takes the client, and the `_meta` to send.

        The upstream's own error is raised as an `MCPError`, with its code.
        """
        await self.tools(fresh=False)
        try:
            return await self._request(send)
        except _TimedOut:
            raise
        except UpstreamFailed:  # it may have died, or its credentials may have expired
            await self.tools()
        return await self._request(send)

    async def listed(self, kind: str) -> list[Any]:
        """Return all `resources`, `resource_templates` or `prompts`."""

        async def send(client: McpClient, _: object) -> list[Any]:
            has = client.server_capabilities
            is_served = has.prompts if kind == "prompts" else has.resources
            return await _all_pages(client, kind) if is_served else []

        return await self.request(send)

    async def unsubscribe(self, uri: str) -> None:
        if uri in self.subscriptions:
            await self.subscriptions.remove(self._client.value if self._client else None, uri)

    async def set_log_level(self, level: types.LoggingLevel) -> None:
        """Tell a connected upstream of the older revisions. Others are told with each request."""
        client = self._client.value if self._client else None
        if client and client.server_capabilities.logging and not is_modern(client.protocol_version):
            request = types.SetLevelRequest(params=types.SetLevelRequestParams(level=level))
            with suppress(MCPError):
                await client.session.send_request(request, types.EmptyResult, _CONNECT_TIMEOUT)

    async def _request(self, send: Callable[[McpClient, Any], Awaitable[M]]) -> M:
        if (client := self._client) is None:
            raise NotRun(f"The server {self._name} cannot be reached.")
        self._running += 1
        try:
            with http_responses() as responses, self._relay.forwarding(client.value) as meta:
                async with awake_timeout((self.upstream.timeout or Call.timeout).total_seconds()):
                    result = await send(client.value, meta)
            return _without_reserved_meta(redact_message(result, self._secrets))
        except TimeoutError as error:
            raise _TimedOut(self._log_failure("did not answer in time", error)) from None
        except Exception as error:
            if is_own_error(error, responses):
                raise MCPError.from_error_data(redact_message(error.error, self._secrets)) from None
            if responses and (rejection := http_rejection(responses[-1])):
                raise self._rejection_error(rejection) from None
            raise UpstreamFailed(self._log_failure("failed during the request", error)) from None
        finally:
            self._running -= 1

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[McpClient]:
        it = await self._filled_settings()
        self.folders = folders_of(it, Path(it.cwd or ""))
        options = self._relay.client_options()
        with redacted_library_logs(self._secrets):
            async with open_client(it, self._secrets, self._features.handshake, options) as client:
                self.instructions = redact_known(client.instructions, self._secrets)
                yield client

    async def _filled_settings(self) -> Upstream:
        hook = self._guard and self._gateway.load_hook(self._name)
        from_hook = await call_hook(hook, self._guard, self._name, self.upstream) if hook else {}
        values = {**os.environ, **from_hook}
        it = self.upstream.with_variables(values, self._gateway.folder)
        used = {name: values[name] for name in self.upstream.variables & values.keys()}
        files = self.upstream.file_values(self._gateway.folder)
        supplied = (used.keys() & from_hook) | files.keys()
        self._secrets.renew("settings", find_credentials(it, used | files, supplied))
        return it

    async def _list_tools(self, client: McpClient) -> dict[str, Tool]:
        changes = self._changes
        try:
            async with awake_timeout(_CONNECT_TIMEOUT):
                found = await _all_pages(client, "tools")
        except MCPError as error:
            if client.server_capabilities.tools or error.code != types.METHOD_NOT_FOUND:
                raise
            found = []  # it has only resources or prompts
        included = (tool for tool in found if self.upstream.includes(tool.name))
        self._tools = {tool.name: redact_tool(tool, self._secrets) for tool in included}
        self._names, self._listed_at = {tool.name for tool in found}, changes
        return self._tools

    def _note_change(self) -> None:
        self._changes += 1

    async def _disconnect(self) -> None:
        client, self._client, self._tools = self._client, None, {}
        self._listed_at = -1
        self.subscriptions.stop()
        if client:
            await client.leave()

    def _rejection_error(self, rejection: Rejection) -> NotRun:
        self._reconnect |= rejection.reconnect
        detail = f": {self._quoted(rejection.detail)}" if rejection.detail else ""
        _log.warning("The upstream %s %s", self._name, rejection.how + detail)
        return NotRun(f"The server {self._name} {rejection.how}{detail}.")

    def _log_failure(self, how: str, cause: BaseException) -> str:
        """Log the cause, and return what the agent is told."""
        cause = first_error(cause)
        if isinstance(cause, ValidationError):  # its message quotes part of the input
            text = str(cause.errors(include_input=False, include_url=False))
        else:
            text = str(cause) or repr(cause)
        _log.warning("The upstream %s %s: %s", self._name, how, self._quoted(text))
        return f"The server {self._name} {how}."

    def _quoted(self, text: str, length: int = 500) -> str:
        return quoted(redacted(text, self._secrets), length)


def _without_reserved_meta(result: M) -> M:
    """Drop the keys of `_meta` with which an upstream could impersonate the gateway."""
    if isinstance(result, types.Result) and result.meta:
        kept = {key: it for key, it in result.meta.items() if not key.startswith(_RESERVED_META)}
        return result.model_copy(update={"meta": kept or None})
    return result


async def _all_pages(client: McpClient, kind: str) -> list[Any]:
    found, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await getattr(client, f"list_{kind}")(cursor=cursor)
        found += getattr(page, kind)
        if not (cursor := page.next_cursor):
            return found
    raise InvalidInput(f"its list of {kind} has more than {_MAX_PAGES} pages")
