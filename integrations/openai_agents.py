"""Signed handoffs for the OpenAI Agents SDK. See docs/frameworks.md."""

import copy
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    RunConfig,
    RunContextWrapper,
    Runner,
    Session,
    SQLiteSession,
    Tool,
    handoff,
)
from agents.tool import (
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ..client import Client, HandoffError, InvalidInput
from ..client.files import AnyPath
from ..core.conversations import Called, Said, Turn
from .teams import BaseTeam, Paused
from .teams.tools import ToolCheck, foreign_pause, is_for_the_model

__all__ = ["Paused", "Team"]


class Team(BaseTeam[Agent[Any]]):
    """The user talks to the first agent. `sessions` gives a conversation's `Session` by its id.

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
        super().__init__({agent.name: agent for agent in agents}, file, connect)
        self._sessions = sessions or cache(SQLiteSession)
        self._options = {"context": context, "run_config": run_config, "max_turns": max_turns}

    async def _open(self, name: str, agent: Agent[Any], stored: str | None) -> "_Conversation":
        handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
        if any(each.input_filter for each in handoffs):
            raise InvalidInput(f"{name} has an input_filter. Say what is passed on under `share`.")
        checked = agent.clone(handoffs=[], tools=[*agent.tools, *map(_stopping, handoffs)])
        receivers = {each.tool_name: each.agent_name for each in handoffs}
        unchecked = checked.get_all_tools  # which has those of MCP servers too

        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
            tools = await unchecked(run_context)
            hosted = [tool.name for tool in tools if not isinstance(tool, FunctionTool)]
            ToolCheck.current().require_none_hosted(hosted)
            return [
                _checking(tool)
                if isinstance(tool, FunctionTool) and tool.name not in receivers
                else tool
                for tool in tools
            ]

        checked.get_all_tools = get_all_tools  # type: ignore[method-assign]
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
            raise foreign_pause()
        return result.final_output

    def _turns(self, items: list[Any]) -> Iterator[Turn]:
        for number, item in enumerate(items):
            if item.get("type") == "function_call":
                call, tool = item["call_id"], item["name"]
                later = (each for each in items[number:] if each.get("call_id") == call)
                result = next((each["output"] for each in later if "output" in each), None)
                yield Called(call, tool, item["arguments"], result, self.receivers.get(tool))
            elif item.get("role") in ("user", "assistant"):
                parts = item["content"]
                texts = [parts] if isinstance(parts, str) else [it.get("text", "") for it in parts]
                yield Said(item["role"], "".join(texts))


def _outputs(results: Mapping[str, str]) -> list[Any]:
    return [{"type": "function_call_output", "call_id": k, "output": v} for k, v in results.items()]


def _stopping(original: Handoff[Any, Any]) -> FunctionTool:
    """The same to a model. It interrupts the run, and so leaves its call open in the session."""

    async def on_handoff(context: RunContextWrapper[Any], arguments: Any, _call: str) -> bool:
        await original.on_invoke_handoff(context, json.dumps(arguments))
        return True

    async def never(_context: ToolContext[Any], _arguments: str) -> None:
        raise AssertionError("only the team answers a handoff")

    return FunctionTool(
        name=original.tool_name,
        description=original.tool_description,
        params_json_schema=original.input_json_schema,
        strict_json_schema=original.strict_json_schema,
        is_enabled=original.is_enabled,
        needs_approval=on_handoff,
        on_invoke_tool=never,
    )


def _checking(original: FunctionTool) -> FunctionTool:
    # The SDK turns every error into a result that hides it, from the guard as from the model.
    raising = set_function_tool_failure_error_function(copy.copy(original), None)

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        check = ToolCheck.current()
        try:
            if not check.steps_in(original.name, getattr(original, "__wrapped__", None)):
                return await raising.on_invoke_tool(context, arguments)
            return await check.call(
                original.name,
                original.params_json_schema,
                arguments,
                lambda checked: raising.on_invoke_tool(context, json.dumps(checked)),
            )
        except HandoffError as no:
            if not is_for_the_model(no):
                raise
            return str(no)
        except Exception as error:
            if not (explain := resolve_function_tool_failure_error_function(original, context)):
                raise
            explained = explain(context, error)
            return await explained if inspect.isawaitable(explained) else explained

    tool = copy.copy(original)
    tool.on_invoke_tool = invoke
    return tool
