"""Signed handoffs for the OpenAI Agents SDK. See docs/how-to/agent-frameworks.md."""

import copy
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    Handoff,
    ModelBehaviorError,
    RunConfig,
    RunContextWrapper,
    Runner,
    Session,
    SQLiteSession,
    Tool,
    ToolOriginType,
    handoff,
)
from agents.mcp import MCPServer
from agents.tool import (
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ..client import Client, HandoffError, InvalidInput
from ..client._local.files import AnyPath
from ..core.tools.results import error_text, is_error, was_rejected
from .teams import BaseTeam, Paused
from .teams.conversations import Message, ToolCall, Turn
from .teams.intercept import intercept
from .teams.inventory import FoundTool
from .teams.tools import Outcome, ToolCheck, checking, is_for_the_model, pause_error, set_to

__all__ = ["Paused", "Team"]

_TOOLS = tuple(get_origin(each) or each for each in get_args(Tool))
_MCP_RESULTS: ContextVar[list[Any]] = ContextVar("MCP answers")


class Team(BaseTeam[Agent[Any]]):
    """Runs OpenAI Agents SDK agents, and turns each handoff between them into a signed one.

    The user talks to the first agent. `file` is the team file, as a path or a mapping. `sessions`
    returns the `Session` for a conversation id. `connect` returns the client for an agent's name.
    `context`, `run_config` and `max_turns` go to `Runner.run`, for every agent.
    """

    def __init__(
        self,
        agents: Sequence[Agent[Any]],
        file: AnyPath | Mapping[str, Any],
        *,
        sessions: Callable[[str], Session] | None = None,
        connect: Callable[[str], Client] = Client,
        context: Any = None,
        run_config: RunConfig | None = None,
        max_turns: int = 10,
    ) -> None:
        super().__init__({agent.name: agent for agent in agents}, file, connect, _describe)
        self._sessions = sessions or cache(SQLiteSession)
        self._options = {"context": context, "run_config": run_config, "max_turns": max_turns}

    async def _open(self, name: str, agent: Agent[Any], stored: str | None) -> "_Conversation":
        handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
        if any(each.input_filter for each in handoffs):
            raise InvalidInput(f"{name} has an input_filter. Say what is passed on under `share`.")
        checked = agent.clone(handoffs=[], tools=[*agent.tools, *map(_pausing_tool, handoffs)])
        receivers = {each.tool_name: each.agent_name for each in handoffs}
        session = self._sessions(stored) if stored else SQLiteSession(name)
        return _Conversation(checked, session, receivers, self._options)


@dataclass
class _Conversation:
    agent: Agent[Any]
    session: Session
    receivers: dict[str, str]
    options: dict[str, Any]

    async def turns(self) -> list[Turn]:
        return list(self._turns(await self.session.get_items()))

    async def say(self, message: str) -> Any:
        return await self._run(message)

    async def answer(self, results: Mapping[str, str]) -> Any:
        return await self._run(_outputs(results))

    async def conclude(self, results: Mapping[str, str], reply: str) -> None:
        await self.session.add_items([*_outputs(results), {"role": "assistant", "content": reply}])

    async def _run(self, given: Any) -> Any:
        result = await Runner.run(self.agent, given, session=self.session, **self.options)
        if any(each.name not in self.receivers for each in result.interruptions):
            raise pause_error()
        return result.final_output

    def _turns(self, items: list[Any]) -> Iterator[Turn]:
        for number, item in enumerate(items):
            if item.get("type") == "function_call":
                call, tool = item["call_id"], item["name"]
                later = (each for each in items[number:] if each.get("call_id") == call)
                result = next((each["output"] for each in later if "output" in each), None)
                yield ToolCall(call, tool, item["arguments"], result, self.receivers.get(tool))
            elif item.get("role") in ("user", "assistant"):
                yield Message.of(item["role"], item["content"])


def _outputs(results: Mapping[str, str]) -> list[Any]:
    return [{"type": "function_call_output", "call_id": k, "output": v} for k, v in results.items()]


def _pausing_tool(original: Handoff[Any, Any]) -> FunctionTool:
    """Return a tool that looks like the handoff, but interrupts the run with its call left open."""

    async def on_handoff(context: RunContextWrapper[Any], arguments: Any, _call: str) -> bool:
        await original.on_invoke_handoff(context, json.dumps(arguments))
        return True

    return FunctionTool(
        name=original.tool_name,
        description=original.tool_description,
        params_json_schema=original.input_json_schema,
        strict_json_schema=original.strict_json_schema,
        is_enabled=original.is_enabled,
        needs_approval=on_handoff,
        on_invoke_tool=_never,
    )


async def _never(_context: ToolContext[Any], _arguments: str) -> None:
    raise AssertionError("only the team answers a handoff")


def _describe(value: object) -> Iterator[FoundTool]:
    kind: Any = value if issubclass(type(value), type) else type(value)
    if issubclass(kind, MCPServer) and kind is not MCPServer:
        yield FoundTool()
    elif kind is not value and issubclass(kind, _TOOLS):
        tool: Any = value
        is_agent = _origin(tool) is ToolOriginType.AGENT_AS_TOOL
        yield FoundTool(tool.name, getattr(tool, "__wrapped__", None), is_agent)


def _origin(tool: Tool) -> ToolOriginType | None:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin.type if origin else None


async def _all_tools(
    original: Callable[..., Awaitable[list[Tool]]], agent: AgentBase[Any], *args: Any, **kwargs: Any
) -> list[Tool]:
    """Wrap an agent's tools, including MCP tools. The SDK lists them before each model call."""
    tools = await original(*args, **kwargs)
    if check := ToolCheck.current():
        check.require_none_hosted([it.name for it in tools if not isinstance(it, FunctionTool)])
        from_mcp = [FoundTool(it.name) for it in tools if _origin(it) is ToolOriginType.MCP]
        check.inventory.check_offered(from_mcp)
    return [
        _wrap_tool(tool, agent.name)
        if isinstance(tool, FunctionTool) and tool.on_invoke_tool is not _never
        else tool
        for tool in tools
    ]


async def _record_mcp_result(
    original: Callable[..., Awaitable[Any]], _server: MCPServer, *args: Any, **kwargs: Any
) -> Any:
    """Keep the raw MCP result, since the SDK drops `isError` when it converts it."""
    answer = await original(*args, **kwargs)
    _MCP_RESULTS.get([]).append(answer)
    return answer


def _wrap_tool(original: FunctionTool, agent: str) -> FunctionTool:
    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        try:
            with checking(original.name, getattr(original, "__wrapped__", None), agent) as check:
                if check:
                    return await _call_checked(check, raising, context, arguments)
                tool = raising if ToolCheck.current() else original
                return await tool.on_invoke_tool(context, arguments)
        except HandoffError as error:
            if not is_for_the_model(error):
                raise
            return str(error)
        except Exception as error:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=original, context=context, error=error
            )
            if message is None:
                raise
            return message

    # By default the SDK turns an error into a result that hides it from the guard and the model.
    raising = set_function_tool_failure_error_function(copy.copy(original), None)
    tool = copy.copy(original)
    tool.on_invoke_tool = invoke
    return tool


async def _call_checked(
    check: ToolCheck, tool: FunctionTool, context: ToolContext[Any], arguments: str
) -> Any:
    answers: list[Any] = []

    async def run(checked: dict[str, Any]) -> Any:
        with set_to(_MCP_RESULTS, answers):
            return await tool.on_invoke_tool(context, json.dumps(checked))

    def outcome_of(result: Any) -> Outcome:
        if isinstance(result, ModelBehaviorError):
            is_invalid = str(result).partition(":")[0] == f"Invalid JSON input for tool {tool.name}"
            return "not_done" if is_invalid else "unknown"
        if _origin(tool) is ToolOriginType.MCP and isinstance(result, Exception):
            return "not_done" if was_rejected(str(result)) else "unknown"
        if _origin(tool) is ToolOriginType.MCP and answers and is_error(answers[-1]):
            return "not_done" if was_rejected(error_text(answers[-1])) else "unknown"
        # An agent that is paused for an approval has no output.
        return "unknown" if _origin(tool) is ToolOriginType.AGENT_AS_TOOL and not result else "done"

    return await check.call(tool.name, tool.params_json_schema, arguments, run, outcome_of)


intercept(AgentBase, "get_all_tools", _all_tools)
intercept(MCPServer, "call_tool", _record_mcp_result)
