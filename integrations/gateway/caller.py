"""One connection: an agent, one handoff or grant, and what it may call."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations

from ...client import Guard, NothingHappened
from ...client.guard import proxying
from ...core.authority import Footprint
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.text import quoted, visible
from ...core.tools.bindings import Binding, unbound
from ...core.tools.mcp_results import error_text, was_rejected
from ...core.tools.results import reports_error
from ..mcp.failures import failure
from ..tool_schemas import flattened, with_defaults
from .file import Gateway
from .upstream import Line, NotRun, UpstreamFailed

_log = logging.getLogger(__name__)
_UNLISTED = "gateway.unlisted"  # what the audit log calls a tool that has no binding
_CLOSING_SECONDS = 10  # for calls that have begun to finish
_REMEMBERED = 32  # requests that may still be cancelled
_RECORDED = "This very call was made before, so it was not run again. This is its result."
_UNSURE = "It may have taken effect, so the same call is refused until a person has settled it."
_NOT_RUN = "The call had no effect, and can be made again."


@dataclass
class _Call:
    line: Line
    tool: str
    binding: Binding
    arguments: dict[str, Any] = field(compare=False)
    with_defaults: dict[str, Any]
    sent: bool = field(default=False, compare=False)


class Caller:
    def __init__(self, gateway: Gateway, guard: Guard, patience: float) -> None:
        self.guard, self._routes = guard, gateway.routes
        self._lines = {name: Line(gateway, name, guard) for name in gateway.upstreams}
        self._running: dict[asyncio.Task[CallToolResult], _Call] = {}
        self._give_up: dict[str, Callable[[], None]] = {}
        """By request. A cancellation may cross the result, or come on another connection."""
        proxying.set_patience(guard, patience)
        self._ending = asyncio.create_task(self._hang_up_at_the_end())

    async def aclose(self) -> None:
        self._ending.cancel()
        if begun := [task for task, call in self._running.items() if call.sent]:
            await asyncio.wait(begun, timeout=_CLOSING_SECONDS)
        await self._hang_up()

    async def tools(self) -> list[Tool]:
        lists = await asyncio.gather(*map(self._tools_of, self._lines.values()))
        if not any(lists):
            _log.warning("%s gets no tool under %s.", self.guard.holder, self.guard.id)
        return [tool for each in lists for tool in each]

    async def call(self, name: str, arguments: Mapping[str, Any], request: str) -> CallToolResult:
        try:
            return await self._deliver(await self._checked(name, arguments), request)
        except HandoffError as error:
            return failure(error)

    def cancelled(self, request: str) -> None:
        """The client will ignore that request's result, so the same call again is a retry."""
        if give_up := self._give_up.pop(request, None):
            give_up()

    async def _tools_of(self, line: Line) -> list[Tool]:
        """One upstream that is down, or one binding that is stale, hides no other tool."""
        bindings, found = line.upstream.tools, []
        if not (
            names := [each for each in bindings if proxying.offers(self.guard, bindings[each])]
        ):
            return []
        try:
            await line.tools()
        except UpstreamFailed:
            return []
        for name in names:
            try:
                found.append(_listed(line.bound(name), line.upstream.prefix, bindings[name]))
            except InvalidInput as error:
                _log.warning("A tool is left out: %s", error)
        return found

    async def _checked(self, name: str, given: Mapping[str, Any]) -> _Call:
        guard = self.guard

        # 1. It is a tool that this caller could use. Until here, no upstream hears of anything.
        if name not in self._routes:
            no = refuse(Code.UNBOUND, f"there is no tool {quoted(name)}", "Use a listed one.")
            asked = Footprint(capability=_UNLISTED, resources=(visible(name[:200]),))
            proxying.turn_down(guard, asked, no)
        upstream, tool = self._routes[name]
        line = self._lines[upstream]
        binding = line.upstream.tools[tool]
        proxying.require_offered(guard, binding)

        # 2. Its arguments have one reading. Before an effect, this also shows the upstream alive.
        await line.tools(fresh=not binding.read_only)
        try:
            schema = line.bound(tool).input_schema
            arguments = proxying.checked_arguments(guard, binding, given, schema)
        except InvalidInput as error:
            why = unbound(binding.capability, error)
            proxying.turn_down(guard, Footprint(capability=binding.capability), why)

        # 3. The guard decides on exactly those, and exactly those are forwarded.
        return _Call(line, tool, binding, arguments, with_defaults(arguments, schema))

    async def _deliver(self, call: _Call, request: str) -> CallToolResult:
        """An effect that has begun is left to finish when the client gives up on it.

        Cutting it off would leave its outcome unknown. This way a retry gets its result.
        """
        if call.binding.read_only:
            return await self._forward(call)
        if same := [task for task, it in self._running.items() if it.sent and it == call]:
            await asyncio.wait(same)
        with proxying.delivery() as delivery:
            task = asyncio.create_task(self._forward(call))
        self._running[task] = call
        task.add_done_callback(self._running.pop)

        def give_up() -> None:
            task.add_done_callback(lambda _: delivery.failed())

        self._give_up = dict([*self._give_up.items(), (request, give_up)][-_REMEMBERED:])
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            give_up()
            if not call.sent:
                task.cancel()
            raise

    async def _forward(self, call: _Call) -> CallToolResult:
        line, tool, binding, arguments = call.line, call.tool, call.binding, call.arguments
        answer: CallToolResult | None = None

        def failed(result: CallToolResult) -> bool:
            return reports_error(result, arguments, binding.read_only)

        async def run() -> Any:
            nonlocal answer
            send, call.sent = line.read if binding.read_only else line.call, True
            try:
                answer = _passed_on(await send(tool, arguments, binding))
            except NotRun:
                raise
            except UpstreamFailed as error:
                answer = failure(error)
            else:
                harmless = line.upstream.errors_change_nothing and failed(answer)
                if harmless or (answer.is_error and was_rejected(error_text(answer))):
                    raise NothingHappened
            # The guard never settles an error result as done.
            return answer.model_dump(mode="json", by_alias=True, exclude_none=True)

        try:
            named = line.upstream.prefix + tool
            recorded = await proxying.run_bound(
                self.guard, binding, named, arguments, run, line.folders, call.with_defaults
            )
        except NotRun as error:
            return _noted(failure(error), _NOT_RUN)
        except NothingHappened:
            return _noted(answer, _NOT_RUN)
        except HandoffError as no:
            if not (isinstance(no, Refused) and call.sent) or binding.read_only:
                return failure(no)
            cut = f"Cut off, since {visible(no.refusal.detail)}. It may have taken effect."
            return failure(no).model_copy(update={"content": [TextContent(text=cut)]})
        if answer is None:
            return _noted(_restored(recorded), _RECORDED)
        if failed(answer) and not binding.read_only:
            return _noted(answer, _UNSURE if binding.at_most_once else "It may have taken effect.")
        return answer

    async def _hang_up_at_the_end(self) -> None:
        await proxying.until_ended(self.guard)
        await self._hang_up()

    async def _hang_up(self) -> None:
        await asyncio.gather(*(line.aclose() for line in self._lines.values()))


def _listed(tool: Tool, prefix: str, binding: Binding) -> Tool:
    """The binding is what the guard goes by, so it overrules the upstream's hint."""
    hints = (tool.annotations or ToolAnnotations()).model_copy(
        update={"read_only_hint": binding.read_only}
    )
    return Tool(
        name=prefix + tool.name,
        title=tool.title,
        description=tool.description,
        input_schema=flattened(tool.input_schema),
        output_schema=tool.output_schema,
        annotations=hints,
    )


def _passed_on(it: CallToolResult) -> CallToolResult:
    """Without its `_meta`, in which an upstream could speak for the gateway."""
    return CallToolResult(
        content=it.content, structured_content=it.structured_content, is_error=it.is_error
    )


def _restored(recorded: Any) -> CallToolResult:
    """A person who settles an action may give any result, or none."""
    try:
        return CallToolResult.model_validate(recorded)
    except ValueError:
        return CallToolResult(content=[TextContent(text=json.dumps(recorded))], is_error=False)


def _noted(result: CallToolResult | None, note: str) -> CallToolResult:
    assert result, "it has run, or is on record"
    return result.model_copy(update={"content": [*result.content, TextContent(text=note)]})
