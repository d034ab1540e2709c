"""Each tool call of an agent, inside its other capabilities and outside the tool's timeout."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolCallPart, ToolFailed
from pydantic_ai.toolsets import FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_json, to_jsonable_python

from ...client import HandoffError
from ...core.tools.results import was_rejected
from ..teams.batches import KEY
from ..teams.calls import run_call
from ..teams.config.inventory import FoundTool
from ..teams.errors import Paused, is_for_the_model
from ..teams.history import Call
from ..teams.runs import Run, current_run
from ..teams.timeouts import TimedOut, with_timeout
from ..teams.tools import Outcome, checking
from .messages import entries_of

_NEVER = 1e9  # seconds. With no timeout at all, Pydantic AI would not abandon a sync tool's thread.


@dataclass
class CheckedToolset(WrapperToolset[Any]):
    found: dict[str, FoundTool] = field(default_factory=dict)
    """The tools that the model was last offered, by name."""
    run: Callable[[], Run | None] = current_run

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        self.found.update({name: _found(name, tool) for name, tool in tools.items()})
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run, found, agent = self.run(), _found(name, tool), agent_name(ctx)
        if KEY in (ctx.tool_call_metadata or ()):  # it must not answer a question of the tool's own
            ctx = replace(ctx, tool_call_approved=tool.tool_def.kind == "unapproved")
        given = _as_the_model_gave(tool_args, ctx, tool)

        async def checked() -> Any:
            with checking(name, found.function) as check:
                if check is None:
                    return await self._call(name, tool_args, ctx, tool)

                async def call(arguments: dict[str, Any]) -> Any:
                    return await self._call(name, _validated(arguments, ctx, tool), ctx, tool)

                return await check.call(name, found.schema(), given, call, _outcome)

        if run is None:
            return await checked()
        call = Call(ctx.tool_call_id or "", name, given)
        try:
            return await run_call(
                run,
                agent,
                call,
                found,
                checked,
                lambda: entries_of(ctx.messages, agent, ctx.run_id),
            )
        except Paused as paused:
            if run.call:  # a delegate's deferral would only be its output
                run.error = paused
                raise
            raise ApprovalRequired({KEY: {"id": paused.status.id, "hint": str(paused)}}) from None
        except HandoffError as error:
            if not is_for_the_model(error):
                raise
            raise ToolFailed(str(error)) from error

    async def _call(
        self, name: str, arguments: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        source = _source(tool)
        seconds = source.tool_def.timeout or getattr(source.toolset, "timeout", None)
        if not (seconds and isinstance(source.toolset, FunctionToolset)):
            return await self.wrapped.call_tool(name, arguments, ctx, tool)
        untimed = _without_timeout(tool)
        try:
            return await with_timeout(
                seconds, lambda: self.wrapped.call_tool(name, arguments, ctx, untimed)
            )
        except TimedOut:
            raise ModelRetry(f"Timed out after {seconds} seconds.") from None


def agent_name(ctx: RunContext[Any]) -> str:
    return (ctx.agent and ctx.agent.name) or ""


def _found(name: str, tool: ToolsetTool[Any]) -> FoundTool:
    source = _source(tool)
    own_name = getattr(source, "original_name", None) or source.tool_def.name
    defined = getattr(source.toolset, "tools", {}).get(own_name)
    function = getattr(defined, "function", None)
    return FoundTool(name, function, None, lambda: tool.tool_def.parameters_json_schema)


def _source(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """Return a tool as its own toolset made it, before others were combined with that."""
    inner = getattr(tool, "source_tool", None)
    return _source(inner) if inner else tool


def _without_timeout(tool: Any) -> Any:
    inner = (
        {"source_tool": _without_timeout(tool.source_tool)} if hasattr(tool, "source_tool") else {}
    )
    return replace(tool, tool_def=replace(tool.tool_def, timeout=_NEVER), **inner)


def _validated(arguments: Any, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    typed: dict[str, Any] = tool.args_validator.validate_json(
        to_json(arguments), context=ctx.validation_context
    )
    return typed


def _as_the_model_gave(
    arguments: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Any:
    """Return the call's JSON without the tool's defaults, unless a hook has changed it."""
    parts = (part for message in reversed(ctx.messages) for part in message.parts)
    calls = (
        it for it in parts if isinstance(it, ToolCallPart) and it.tool_call_id == ctx.tool_call_id
    )
    with suppress(ValidationError, StopIteration, ValueError):
        if _validated(given := next(calls).args_as_dict(), ctx, tool) == arguments:
            return given
    return to_jsonable_python(arguments, by_alias=True)


def _outcome(result: Any) -> Outcome:
    if isinstance(result, ApprovalRequired):  # Pydantic AI calls the tool again from its start
        return "not_done"
    if isinstance(result, ModelRetry | ToolFailed) and was_rejected(result.message):
        return "not_done"
    return "unknown" if isinstance(result, Exception) else "done"
