"""One connection: an agent, one handoff or grant, and what it may call."""

import asyncio
import json
import logging
from collections.abc import Mapping
from typing import Any

from mcp.types import CallToolResult, TextContent, Tool, ToolAnnotations

from ...client import Guard, NothingHappened
from ...client.guard import proxying
from ...core.authority import Footprint
from ...core.bindings import Binding, unbound
from ...core.errors import HandoffError, InvalidInput
from ...core.refusals import Code, Refused, refuse
from ...core.text import quoted, visible
from ...core.tool_schemas import flattened
from ..mcp.failures import failure
from .file import Gateway
from .line import Line, NotSent, UpstreamFailed

_log = logging.getLogger(__name__)
_UNLISTED = "gateway.unlisted"  # what the audit log calls a tool that has no binding
_RECORDED = "This very call was made before, so it was not run again. This is its result."
_UNSURE = "It may have taken effect, so the same call is refused until a person has settled it."


class _ToolError(Exception):
    """The upstream's own error result, on its way through the guard."""


class Caller:
    def __init__(self, gateway: Gateway, guard: Guard, patience: float) -> None:
        self.guard, self._routes = guard, gateway.routes
        self._lines = {name: Line(gateway, name, guard) for name in gateway.upstreams}
        proxying.set_patience(guard, patience)
        self._ending = asyncio.create_task(self._hang_up_at_the_end())

    async def aclose(self) -> None:
        self._ending.cancel()
        await self._hang_up()

    async def tools(self) -> list[Tool]:
        lists = await asyncio.gather(*map(self._tools_of, self._lines.values()))
        if not any(lists):
            _log.warning("%s gets no tool under %s.", self.guard.holder, self.guard.id)
        return [tool for each in lists for tool in each]

    async def call(self, name: str, arguments: Mapping[str, Any]) -> CallToolResult:
        try:
            return await self._call(name, arguments)
        except HandoffError as error:
            return failure(error)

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

    async def _call(self, name: str, given: Mapping[str, Any]) -> CallToolResult:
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
            arguments = proxying.checked_arguments(
                guard, binding, given, line.bound(tool).input_schema
            )
        except InvalidInput as error:
            why = unbound(binding.capability, error)
            proxying.turn_down(guard, Footprint(capability=binding.capability), why)

        # 3. The guard decides on exactly those, and exactly those are forwarded.
        return await self._forward(line, tool, binding, arguments)

    async def _forward(
        self, line: Line, tool: str, binding: Binding, arguments: dict[str, Any]
    ) -> CallToolResult:
        answer: CallToolResult | None = None
        sent = False

        async def run() -> Any:
            nonlocal answer, sent
            send, sent = line.read if binding.read_only else line.call, True
            answer = _passed_on(await send(tool, arguments, binding))
            if answer.is_error and line.upstream.errors_change_nothing:
                raise NothingHappened
            if answer.is_error and not binding.read_only:
                raise _ToolError
            return answer.model_dump(mode="json", by_alias=True, exclude_none=True)

        try:
            named = line.upstream.prefix + tool
            recorded = await proxying.run_bound(self.guard, binding, named, arguments, run)
        except NotSent as error:
            return _noted(failure(error), "Call it again.")
        except NothingHappened:
            recorded = None
        except Refused as no:
            if not sent or binding.read_only:
                raise
            cut = f"Cut off, since {visible(no.refusal.detail)}. It may have taken effect."
            return failure(no).model_copy(update={"content": [TextContent(text=cut)]})
        except _ToolError:
            return _noted(answer, _UNSURE if binding.at_most_once else "It may have taken effect.")
        except UpstreamFailed as error:
            return _noted(failure(error), _UNSURE if binding.at_most_once else "Call it again.")
        return answer or _noted(_restored(recorded), _RECORDED)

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
