"""One agent's connection to the gateway: check its tool calls, and forward those allowed."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.subscriptions import ToolsListChanged
from mcp.types import CallToolResult, LoggingLevel, TextContent, Tool, ToolAnnotations

from ...client import Guard, NothingHappened
from ...client.guard import proxying
from ...client.guard.folders import Folders
from ...core.authority import ActionScope
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.text import quoted, visible
from ...core.redaction.filter import redacted
from ...core.tools.bindings import Binding, unbound
from ...core.tools.results import error_text, reports_error, was_rejected
from ...core.tools.schemas import flattened, with_defaults
from ..mcp.failures import failure
from . import reviewed
from .agent import AgentClient
from .content import Content
from .exchanges import PausedRequests
from .file import Gateway
from .permissions import PROMPTS, RESOURCES, Permissions
from .recorded import restore_result
from .upstream import NotRun, UpstreamConnection, UpstreamFailed

_log = logging.getLogger(__name__)
_UNBOUND_CAPABILITY = "gateway.unlisted"  # what the audit log calls a tool that has no binding
_CLOSING_SECONDS = 10  # how long to wait for calls in flight
_OPENING_SECONDS = 8  # how long to wait for instructions; the SDK's client gives up after 10
# Model providers reject a tool whose schema has one of these at its top level.
_NOT_A_PLAIN_OBJECT = {"$ref", "allOf", "anyOf", "oneOf", "not", "enum"}
_MAX_CANCELLABLE = 32  # the most recent requests, which can still be cancelled
_REPLAYED = "This very call was made before, so it was not run again. This is its result."
_UNKNOWN = "It may have taken effect, so the same call is refused until a person has settled it."
_NOT_RUN = "The call had no effect, and can be made again."


@dataclass
class _Call:
    conn: UpstreamConnection
    tool: str
    binding: Binding
    arguments: dict[str, Any] = field(compare=False)
    with_defaults: dict[str, Any]
    output_schema: dict[str, Any] | None = field(default=None, compare=False)
    sent: bool = field(default=False, compare=False)
    reported: bool = False
    """Whether it is invalid, was reported as such, and runs only because the guard observes."""


class Caller:
    def __init__(self, gateway: Gateway, guard: Guard, wait: float) -> None:
        self.guard, self._routes = guard, gateway.routes
        self.agent = AgentClient(Permissions(guard), self._unsubscribe)
        self.paused = PausedRequests()
        self._upstreams = {
            name: UpstreamConnection(gateway, name, guard, self.agent) for name in gateway.upstreams
        }
        self.content = Content(self._upstreams.values(), self.agent.permissions)
        self._connecting: set[asyncio.Task[None]] = set()
        self._running: dict[asyncio.Task[CallToolResult], _Call] = {}
        self._on_cancel: dict[str, Callable[[], None]] = {}
        """By request id. A cancellation may race with the result, or use another connection."""
        proxying.set_approval_timeout(guard, wait)
        self._watcher = asyncio.create_task(self._disconnect_when_ended())

    async def aclose(self) -> None:
        for task in (self._watcher, *self._connecting):
            task.cancel()
        self.paused.close()
        if in_flight := [task for task, call in self._running.items() if call.sent]:
            await asyncio.wait(in_flight, timeout=_CLOSING_SECONDS)
        await self._disconnect()

    async def instructions(self) -> str:
        """Return the instructions of the upstreams that this caller can use, as they start."""
        has_content = any(map(self.agent.permissions.offers, (RESOURCES, PROMPTS)))
        usable = [it for it in self._upstreams.values() if has_content or self._offered(it)]

        async def connect(conn: UpstreamConnection) -> None:
            with suppress(UpstreamFailed):
                await conn.tools(fresh=False)

        if tasks := [asyncio.create_task(connect(conn)) for conn in usable]:
            self._connecting = {it for it in self._connecting if not it.done()} | {*tasks}
            await asyncio.wait(tasks, timeout=_OPENING_SECONDS)
        return "\n\n".join(conn.instructions for conn in usable if conn.instructions)

    async def set_log_level(self, level: LoggingLevel) -> None:
        self.agent.log_level = level
        await asyncio.gather(*(conn.set_log_level(level) for conn in self._upstreams.values()))

    async def tools(self) -> list[Tool]:
        lists = await asyncio.gather(*map(self._list_tools, self._upstreams.values()))
        if not any(lists):
            _log.warning("%s gets no tool under %s.", self.guard.holder, self.guard.id)
        return [tool for each in lists for tool in each]

    async def call(self, name: str, arguments: Mapping[str, Any], request: str) -> CallToolResult:
        try:
            return await self._deliver(await self._check_call(name, arguments), request)
        except HandoffError as error:
            return failure(error)

    def cancelled(self, request: str) -> None:
        """Note that the client ignores this request's result, so the same call again is a retry."""
        if on_cancel := self._on_cancel.pop(request, None):
            on_cancel()

    async def _unsubscribe(self, uri: str) -> None:
        for conn in self._upstreams.values():
            await conn.unsubscribe(uri)

    def _offered(self, conn: UpstreamConnection) -> list[str]:
        bindings = conn.upstream.bindings
        return [name for name in bindings if proxying.is_offered(self.guard, bindings[name])]

    async def _list_tools(self, conn: UpstreamConnection) -> list[Tool]:
        """List the usable tools. A dead upstream or a stale binding hides no other tool."""
        bindings, prefix, found = conn.upstream.bindings, conn.upstream.prefix, []
        if not (names := self._offered(conn)):
            return []
        try:
            listed = await conn.tools()
        except UpstreamFailed:
            return []
        for name in names:
            if reviewed.may_lack(name, conn.upstream.tools[name], listed) or conn.may_add(name):
                continue
            try:
                tool = listed.get(name) if proxying.observes(self.guard) else None
                found.append(_as_listed(tool or conn.bound_tool(name), prefix, bindings[name]))
            except InvalidInput as error:
                _log.warning("A tool is left out: %s", error)
        return found

    async def _check_call(self, name: str, raw: Mapping[str, Any]) -> _Call:
        guard = self.guard

        # 1. Check that this caller may use the tool, before any upstream is contacted.
        if name not in self._routes:
            refusal = refuse(Code.UNBOUND, f"there is no tool {quoted(name)}", "Use a listed one.")
            scope = ActionScope(capability=_UNBOUND_CAPABILITY, resources=(visible(name[:200]),))
            proxying.refuse_call(guard, scope, refusal)
        upstream, tool = self._routes[name]
        conn = self._upstreams[upstream]
        binding = conn.upstream.bindings[tool]
        await proxying.require_offered(guard, binding)

        # 2. Validate the arguments. Before a write, listing also shows that the upstream is up.
        await conn.tools(fresh=not binding.read_only)
        try:
            schema = (listed := conn.bound_tool(tool)).input_schema
            arguments = proxying.checked_arguments(guard, binding, raw, schema)
        except InvalidInput as error:
            refusal = unbound(binding.capability, error)
            if not proxying.observes(guard):
                proxying.refuse_call(guard, ActionScope(capability=binding.capability), refusal)
            with suppress(Refused):
                proxying.refuse_call(guard, _touched(binding, raw, conn.folders), refusal)
            return _Call(conn, tool, binding, dict(raw), dict(raw), reported=True)

        # 3. The guard decides on exactly the arguments that are forwarded.
        complete = with_defaults(arguments, schema)
        return _Call(conn, tool, binding, arguments, complete, listed.output_schema)

    async def _deliver(self, call: _Call, request: str) -> CallToolResult:
        """Forward a call. A write that has been sent finishes even if the client cancels.

        Aborting it would leave its outcome unknown. This way a retry gets its result.
        """
        if call.binding.read_only or proxying.observes(self.guard):
            return await self._forward(call)
        if same := [task for task, it in self._running.items() if it.sent and it == call]:
            await asyncio.wait(same)
        with proxying.delivery() as delivery:
            task = asyncio.create_task(self._forward(call))
        self._running[task] = call
        task.add_done_callback(self._running.pop)

        def on_cancel() -> None:
            task.add_done_callback(lambda _: delivery.failed())

        self._on_cancel = dict([*self._on_cancel.items(), (request, on_cancel)][-_MAX_CANCELLABLE:])
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            on_cancel()
            if not call.sent:
                task.cancel()
            raise

    async def _forward(self, call: _Call) -> CallToolResult:
        conn, tool, binding, arguments = call.conn, call.tool, call.binding, call.arguments
        response: CallToolResult | None = None

        def failed(result: CallToolResult) -> bool:
            return reports_error(result, arguments, binding.read_only)

        async def run() -> Any:
            nonlocal response
            send, call.sent = conn.read if binding.read_only else conn.call, True
            try:
                response = await send(tool, arguments, binding)
            except NotRun:
                raise
            except UpstreamFailed as error:
                response = failure(error)
            else:
                text = error_text(response)
                is_listed = reviewed.changed_nothing(binding, arguments, text)
                harmless = conn.upstream.errors_change_nothing or is_listed
                if (harmless and failed(response)) or (response.is_error and was_rejected(text)):
                    raise NothingHappened
            # The guard never settles an error result as done. JSON mode would lose NaN.
            return response.model_dump(by_alias=True, exclude_none=True)

        try:
            name = conn.upstream.prefix + tool
            if call.reported:
                recorded = await run()
            else:
                recorded = await proxying.run_bound(
                    self.guard, binding, name, arguments, run, conn.folders, call.with_defaults
                )
        except NotRun as error:
            return _with_note(failure(error), _NOT_RUN)
        except NothingHappened:
            return _with_note(response, _NOT_RUN)
        except HandoffError as error:
            if not (isinstance(error, Refused) and call.sent) or binding.read_only:
                return failure(error)
            text = f"Cut off, since {visible(error.refusal.detail)}. It may have taken effect."
            return failure(error).model_copy(update={"content": [TextContent(text=text)]})
        if response is None:
            return _with_note(restore_result(recorded, call.output_schema), _REPLAYED)
        if failed(response) and not (binding.read_only or proxying.observes(self.guard)):
            note = _UNKNOWN if binding.at_most_once else "It may have taken effect."
            return _with_note(response, note)
        return response

    async def _disconnect_when_ended(self) -> None:
        if not proxying.observes(self.guard):
            await proxying.until_ended(self.guard)
            await self.agent.publish(ToolsListChanged())
            await self._disconnect()

    async def _disconnect(self) -> None:
        await asyncio.gather(*(conn.aclose() for conn in self._upstreams.values()))


def _touched(
    binding: Binding, arguments: Mapping[str, Any], folders: Folders | None
) -> ActionScope:
    """Return what an invalid call touches, as far as its binding can tell."""
    try:
        call = proxying.bound_call(binding, "", arguments, folders)
    except Refused:
        return ActionScope(capability=binding.capability)
    return call.action.replace(resources=redacted(list(call.action.resources), call.secrets))


def _as_listed(tool: Tool, prefix: str, binding: Binding) -> Tool:
    """Return the tool as agents see it. The binding overrides the upstream's read-only hint."""
    hints = tool.annotations or ToolAnnotations()
    hints = hints.model_copy(update={"read_only_hint": binding.read_only})
    # `execution` offers tasks, which the gateway does not relay.
    changes: dict[str, Any] = {"name": prefix + tool.name, "annotations": hints, "execution": None}
    if not _NOT_A_PLAIN_OBJECT.isdisjoint(tool.input_schema):
        changes["input_schema"] = flattened(tool.input_schema)
    return tool.model_copy(update=changes)


def _with_note(result: CallToolResult | None, note: str) -> CallToolResult:
    assert result, "it has run, or is on record"
    return result.model_copy(update={"content": [*result.content, TextContent(text=note)]})
