"""Each tool call of an agent. The SDK lists an agent's tools before each model request."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, get_args, get_origin
from weakref import WeakValueDictionary

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    ModelBehaviorError,
    Tool,
    ToolOriginType,
    ToolTimeoutError,
)
from agents.mcp import MCPServer
from agents.tool import (
    default_tool_timeout_error_message,
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ...client import HandoffError
from ...core.tools.results import error_text, is_error, was_rejected
from ..teams.calls import Answered, run_call
from ..teams.config.inventory import Found, FoundAgent, FoundTool
from ..teams.errors import Paused, is_for_the_model
from ..teams.history import Call
from ..teams.intercept import intercept
from ..teams.runs import Run, current_run, required_run
from ..teams.timeouts import TimedOut, with_timeout
from ..teams.tools import Outcome, ToolCheck, checking, is_tool_running, set_to
from .items import GATE, PENDING, WOKEN, original_id

_TOOLS = tuple(get_origin(each) or each for each in get_args(Tool))
_MCP_RESULTS: ContextVar[list[Any]] = ContextVar("MCP answers")
_ASKING: ContextVar["Asking | None"] = ContextVar("the next model request", default=None)
_PROTECTED: WeakValueDictionary[int, Agent[Any]] = WeakValueDictionary()


@dataclass
class Transfer(FunctionTool):
    """A handoff that a `Team` carries out within the call."""

    to: str = field(default="", kw_only=True)


@dataclass
class Asking:
    """The agent whose model is asked next. A model is not told who asks."""

    run: Run
    agent: AgentBase[Any]
    transfers: dict[str, str]
    is_busy: bool = False


@contextmanager
def asking() -> Iterator[Asking | None]:
    """Yield who asks, or None for a model that is called directly or by another model."""
    it = _ASKING.get()
    if it and it.run.is_applied:
        it.run.require_open()
    if it is None or it.is_busy or it.run is not current_run():
        yield None
        return
    it.is_busy = True
    try:
        yield it
    finally:
        it.is_busy = False


def require_a_turn(agent: Agent[Any]) -> None:
    _PROTECTED[id(agent)] = agent


def describe(value: Any) -> Iterator[Found]:
    kind: Any = value if issubclass(type(value), type) else type(value)
    if issubclass(kind, MCPServer) and kind is not MCPServer:
        yield FoundTool()
    elif kind is not value and issubclass(kind, _TOOLS):
        yield found_tool(value) if isinstance(value, FunctionTool) else FoundTool(value.name)
    elif kind is not value and issubclass(kind, Agent):
        hosted = [it.name for it in value.tools if not isinstance(it, FunctionTool)]
        yield FoundAgent(value.name, hosted)


def found_tool(tool: FunctionTool) -> FoundTool:
    origin = get_function_tool_origin(tool)
    agent = origin.agent_name if origin and origin.type is ToolOriginType.AGENT_AS_TOOL else None
    function = getattr(tool, "original_function", None) or getattr(tool, "__wrapped__", None)
    return FoundTool(tool.name, function, agent, lambda: tool.params_json_schema)


def _is_mcp(tool: FunctionTool) -> bool:
    origin = get_function_tool_origin(tool)
    return origin is not None and origin.type is ToolOriginType.MCP


async def _all_tools(
    original: Callable[..., Awaitable[list[Tool]]], agent: AgentBase[Any], *args: Any, **kwargs: Any
) -> list[Tool]:
    run = required_run() if _PROTECTED.get(id(agent)) is agent else current_run()
    tools = await original(*args, **kwargs)
    _ASKING.set(None)
    if not (run or is_tool_running()):
        return tools
    tools = [_wrap(it, agent.name, run) if isinstance(it, FunctionTool) else it for it in tools]
    if run is None:
        return tools
    _ASKING.set(Asking(run, agent, {it.name: it.to for it in tools if isinstance(it, Transfer)}))
    return [*tools, _GATE] if tools or getattr(agent, "handoffs", None) else tools


async def _woken(_context: ToolContext[Any], _arguments: str) -> str:
    return WOKEN


_GATE = FunctionTool(GATE, "", {}, _woken, strict_json_schema=False, needs_approval=True)


async def _record_mcp_result(
    original: Callable[..., Awaitable[Any]], _server: MCPServer, *args: Any, **kwargs: Any
) -> Any:
    """Keep the raw MCP result, since the SDK drops `isError` when it converts it."""
    answer = await original(*args, **kwargs)
    _MCP_RESULTS.get([]).append(answer)
    return answer


def _wrap(original: FunctionTool, agent: str, listed_in: Run | None) -> FunctionTool:
    found = found_tool(original)

    async def checked(context: ToolContext[Any], arguments: str) -> Any:
        with checking(original.name, found.function) as check:
            if check:
                return await _call_checked(check, raising, context, arguments)
            return await _invoke(raising, context, arguments)

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        to = original.to if isinstance(original, Transfer) else None
        call = Call(original_id(context.tool_call_id), original.name, arguments, to)
        try:
            if (run := current_run() or listed_in) is None:
                return await checked(context, arguments)
            result = await run_call(run, agent, call, found, lambda: checked(context, arguments))
            return result.text if isinstance(result, Answered) else result
        except Paused:
            return PENDING
        except HandoffError as error:
            if not is_for_the_model(error):
                raise
            return str(error)
        except Exception as error:
            return await _as_the_sdk_would(original, context, error)

    # By default the SDK turns an error into a result that hides it from the guard and the model.
    raising = set_function_tool_failure_error_function(copy.copy(original), None)
    tool = copy.copy(original)
    tool.on_invoke_tool, tool.timeout_seconds = invoke, None
    vars(tool)["original_function"] = found.function
    return tool


async def _invoke(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    return await with_timeout(tool.timeout_seconds, lambda: tool.on_invoke_tool(context, arguments))


async def _as_the_sdk_would(tool: FunctionTool, context: ToolContext[Any], error: Exception) -> Any:
    """Turn a tool's error into its result, or raise it, as the tool's settings say."""
    if isinstance(error, TimedOut) and (seconds := tool.timeout_seconds):
        error = ToolTimeoutError(tool_name=tool.name, timeout_seconds=seconds)
        if tool.timeout_behavior == "raise_exception":
            raise error
        if tool.timeout_error_function is None:
            return default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=seconds)
        text = tool.timeout_error_function(context, error)
        return await text if inspect.isawaitable(text) else text
    message = await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )
    if message is None:
        raise error
    return message


async def _call_checked(
    check: ToolCheck, tool: FunctionTool, context: ToolContext[Any], arguments: str
) -> Any:
    answers: list[Any] = []

    async def run(checked: dict[str, Any]) -> Any:
        with set_to(_MCP_RESULTS, answers):
            return await _invoke(tool, context, json.dumps(checked))

    def outcome_of(result: Any) -> Outcome:
        if isinstance(result, ModelBehaviorError):
            is_invalid = str(result).partition(":")[0] == f"Invalid JSON input for tool {tool.name}"
            return "not_done" if is_invalid else "unknown"
        if _is_mcp(tool) and isinstance(result, Exception):
            return "not_done" if was_rejected(str(result)) else "unknown"
        if _is_mcp(tool) and answers and is_error(answers[-1]):
            return "not_done" if was_rejected(error_text(answers[-1])) else "unknown"
        # An agent that is paused for an approval has no output.
        return "unknown" if found_tool(tool).agent and not result else "done"

    return await check.call(tool.name, tool.params_json_schema, arguments, run, outcome_of)


intercept(AgentBase, "get_all_tools", _all_tools, always=True)
intercept(MCPServer, "call_tool", _record_mcp_result)
