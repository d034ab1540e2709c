"""Each tool call of an agent. Every callback, and ADK's own confirmation, has already run."""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.tool_context import ToolContext

from ...client import HandoffError
from ...core.tools.results import error_text, is_error, was_rejected
from ..teams.batches import KEY
from ..teams.calls import Answered, run_call
from ..teams.config.inventory import Found, FoundAgent, FoundTool
from ..teams.errors import Paused, is_for_the_model
from ..teams.intercept import intercept
from ..teams.runs import Run, current_run
from ..teams.tools import Outcome, checking, is_tool_running, set_to
from .contents import TRANSFER, call_of, event_entries
from .invocations import run_of
from .private import schema_of

ADK_TOOLS = (TRANSFER, "set_model_response", "finish_task", "exit_loop")

_CALL: ContextVar[ToolContext | None] = ContextVar("the running call", default=None)
# These run at the provider, or read there. Each adds itself to the request and is never called.
_HOSTED = (
    "google_search",
    "url_context",
    "vertex_ai_search",
    "enterprise_web_search",
    "google_maps",
)


def describe(value: Any) -> Iterator[Found]:
    kind = value if issubclass(type(value), type) else type(value)
    if issubclass(kind, BaseToolset):
        yield FoundTool()
    elif kind is not value and issubclass(kind, BaseTool):
        yield found_tool(value)
    elif kind is not value and issubclass(kind, LlmAgent):
        yield from (FoundTool(it.__name__, it) for it in value.tools if hasattr(it, "__name__"))
        is_hosted = (it for it in value.tools if getattr(it, "name", None) in _HOSTED)
        unguarded = [it.name for it in is_hosted if not getattr(it, "bypass_multi_tools_limit", 0)]
        unguarded += ["code_executor"] * bool(value.code_executor)
        unguarded += ['mode="task"'] * (value.mode == "task")
        yield FoundAgent(value.name, unguarded)
    elif kind is not value and issubclass(kind, BaseAgent):
        yield FoundAgent(value.name)


def found_tool(tool: BaseTool) -> FoundTool:
    agent = tool.agent.name if isinstance(tool, AgentTool) else None
    return FoundTool(tool.name, getattr(tool, "func", None), agent, partial(schema_of, tool))


async def _run_tool(
    original: Callable[..., Awaitable[Any]], tool: BaseTool, *positional: Any, **named: Any
) -> Any:
    given = dict(zip(("args", "tool_context"), positional, strict=False)) | named
    context, outer = given.get("tool_context"), _CALL.get()
    is_real = type(context) is ToolContext  # and not the mock of an app's own test
    run = run_of(context.get_invocation_context()) if context and is_real else current_run()
    if not (run or is_tool_running()):
        return await original(*positional, **named)
    # A tool that calls another one passes its own context on.
    is_direct = context is None or context is outer

    async def checked() -> Any:
        by_a_model = not is_direct and tool.name not in ADK_TOOLS
        with checking(tool.name, getattr(tool, "func", None), by_a_model) as check:
            if check is None:
                return await original(**given)
            return await check.call(
                tool.name,
                schema_of(tool),
                given.get("args"),
                lambda checked: original(**given | {"args": checked}),
                lambda result: _outcome(tool, context, result),
            )

    with set_to(_CALL, context):
        if is_direct or run is None:
            return await checked()
        assert context
        # Only the app's own session can be resumed. `AgentTool` runs its agent in another.
        can_pause = run.parent is None or bool(
            run.agent and outer and outer.session is context.session
        )
        try:
            return await _call(run, tool, given["args"], context, checked, can_pause)
        except HandoffError as error:
            if not is_for_the_model(error):
                raise
            context.actions.transfer_to_agent = None
            return {"error": str(error)}


async def _call(
    run: Run,
    tool: BaseTool,
    arguments: dict[str, Any],
    context: ToolContext,
    invoke: Callable[[], Awaitable[Any]],
    can_pause: bool,
) -> Any:
    call, actions = call_of(context.function_call_id or "", tool.name, arguments), context.actions
    to, result = None, None
    if (confirmation := context.tool_confirmation) and (asked := _our_request(context)):
        if not confirmation.confirmed:
            return {"error": "This tool call is rejected."}
        to = asked.get("to")
        if not await tool.check_require_confirmation(arguments, context):
            context.tool_confirmation = None  # it must not answer a question of the tool's own
    calling = partial(
        run_call,
        run,
        context.agent_name,
        tool=found_tool(tool),
        entries=lambda: event_entries(context.session.events),
        is_waiting=lambda _: _waits(tool, context),
    )

    async def transfer() -> Any:
        actions.transfer_to_agent = to
        return result

    try:
        if to is None:
            result = await calling(call=call, invoke=invoke)
            to = None if call.to else actions.transfer_to_agent
        if to:  # a tool of the app's has asked for a transfer
            actions.transfer_to_agent = None
            result = await calling(call=replace(call, to=to), invoke=transfer)
    except Paused as paused:
        actions.transfer_to_agent, actions.skip_summarization = None, True
        if can_pause:
            payload = {KEY: {"id": paused.status.id, "to": to}}
            context.request_confirmation(hint=str(paused), payload=payload)
        else:
            run.error = paused
        return {"error": str(paused)}
    if isinstance(result, Answered):
        actions.transfer_to_agent = None
        return {"result": result.text}
    return result


def _our_request(context: ToolContext) -> dict[str, Any] | None:
    """Return what we stored with the call's last request for confirmation, if it was ours."""
    events = reversed(context.session.events)
    asked = (
        it.actions.requested_tool_confirmations.get(context.function_call_id or "") for it in events
    )
    last = next(filter(None, asked), None)
    return last.payload.get(KEY) if last and isinstance(last.payload, dict) else None


def _waits(tool: BaseTool, context: ToolContext) -> bool:
    actions = context.actions
    return (
        bool(actions.requested_tool_confirmations or actions.requested_auth_configs)
        or tool.is_long_running
    )


def _outcome(tool: BaseTool, context: ToolContext | None, result: Any) -> Outcome:
    if is_error(result) and hasattr(tool, "raw_mcp_tool"):
        return "not_done" if was_rejected(error_text(result)) else "unknown"
    text = result.get("error") if isinstance(result, dict) else result
    # ADK returns these without calling the tool's function.
    instead = (
        f"Invoking `{tool.name}()` failed due to argument validation errors",
        f"Invoking `{tool.name}()` failed as the following mandatory input",
        "This tool call requires confirmation",
        "Pending User Authorization.",
    )
    if isinstance(text, str) and text.startswith(instead):
        return "not_done"
    broke = isinstance(tool, AgentTool) and (not result or str(result).startswith("Error"))
    return "unknown" if broke or (context and _waits(tool, context)) else "done"


intercept(BaseTool, "run_async", _run_tool, always=True)
