"""Signed handoffs for LangGraph agents. See docs/frameworks.md."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from ..client import Client, HandoffError, InvalidInput
from ..client.files import AnyPath
from ..core.conversations import Called, Said, Turn
from .teams import BaseTeam, Paused
from .teams.tools import ToolCheck, foreign_pause, is_for_the_model

__all__ = ["Handoffs", "Paused", "Team"]

Graph = CompiledStateGraph[Any, Any, Any, Any]
_Result = ToolMessage | Command[Any]

_TRANSFER = "transfer_to_"
_REPLY: ContextVar[str | None] = ContextVar("reply", default=None)


class Handoffs(AgentMiddleware[Any, Any, Any]):
    """List it last. It takes over tools named `transfer_to_NAME`, and adds one for each `to`."""

    def __init__(self, *to: str) -> None:
        self.tools = [
            StructuredTool.from_function(
                lambda: None, name=_TRANSFER + it, description=f"Ask {it}."
            )
            for it in to
        ]

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        ToolCheck.current()  # the node that this makes also shows a team that we are here

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any] | AIMessage:
        if (reply := _REPLY.get()) is not None:
            return AIMessage(reply)
        hosted = [str(tool.get("type", tool)) for tool in request.tools if isinstance(tool, dict)]
        ToolCheck.current().require_none_hosted(hosted)
        return await handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        call = request.tool_call
        # One behind it could change the checked arguments, or run a checked call twice.
        if not handler.__module__.startswith("langgraph.prebuilt"):
            raise InvalidInput("List Handoffs after every other middleware that wraps tool calls.")
        named: dict[str, Any] = {"tool_call_id": call["id"], "name": call["name"]}
        if call["name"].startswith(_TRANSFER):
            return ToolMessage(interrupt({_TRANSFER: call["id"]}), **named)
        try:
            result = await _checked(request, handler)
        except HandoffError as no:
            if not is_for_the_model(no):
                raise
            return ToolMessage(str(no), status="error", **named)
        if isinstance(result, Command) and (result.graph or result.goto):
            raise InvalidInput(f"{call['name']} leaves its agent. Name it {_TRANSFER}NAME.")
        return result if isinstance(result, ToolMessage | Command) else ToolMessage(result, **named)


class Team(BaseTeam[Graph]):
    """The user talks to the first agent, whose checkpointer keeps each conversation as a thread.

    `context` and `config` go to `ainvoke`, for every agent.
    """

    def __init__(
        self,
        agents: Sequence[Graph],
        file: AnyPath | Mapping[str, Any],
        *,
        connect: Callable[[str], Client] = Client,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> None:
        for agent in agents:
            if not any(node.endswith("Handoffs.before_agent") for node in agent.nodes):
                raise InvalidInput(f"Create the agent {agent.name} with middleware=[Handoffs()].")
        super().__init__({agent.get_name(): agent for agent in agents}, file, connect)
        self._context, self._config, self._memory = context, config or {}, InMemorySaver()

    async def _open(self, name: str, agent: Graph, stored: str | None) -> "_Conversation":
        kept_by = (agent.checkpointer or self._memory) if stored else InMemorySaver()
        config = self._config.copy()
        config["configurable"] = config.get("configurable", {}) | {"thread_id": stored or name}
        return _Conversation(agent.copy({"checkpointer": kept_by}), config, self._context)


@dataclass
class _Conversation:
    graph: Graph
    config: RunnableConfig
    context: Any

    async def turns(self) -> list[Turn]:
        return list(_turns((await self.graph.aget_state(self.config)).values.get("messages", [])))

    async def say(self, message: str) -> Any:
        return await self._run({"messages": [HumanMessage(message)]})

    async def answer(self, results: Mapping[str, str]) -> Any:
        waiting = (await self.graph.aget_state(self.config)).interrupts
        resume: Any = {str(each.id): results[each.value[_TRANSFER]] for each in waiting}
        return await self._run(Command(resume=resume) if resume else None)

    async def conclude(self, results: Mapping[str, str], reply: str) -> None:
        token = _REPLY.set(reply)
        try:
            await self.answer(results)
        finally:
            _REPLY.reset(token)

    async def _run(self, given: Any) -> Any:
        state = await self.graph.ainvoke(given, self.config, context=self.context)
        for each in state.get("__interrupt__", ()):
            if not (isinstance(each.value, dict) and _TRANSFER in each.value):
                raise foreign_pause()
        return state.get("structured_response") or str(state["messages"][-1].text)


class _FailedError(Exception):
    """The tool gave an error as its result, which the guard must not record as done."""


async def _checked(
    request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
) -> Any:
    check, tool, call = ToolCheck.current(), request.tool, request.tool_call
    function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
    if tool is None or not check.steps_in(tool.name, function):
        return await handler(request)
    results: list[_Result] = []

    async def run(checked: dict[str, Any]) -> Any:
        results.append(
            result := await handler(request.override(tool_call=call | {"args": checked}))
        )
        if isinstance(result, ToolMessage) and result.status == "error":
            raise _FailedError
        return result.content if isinstance(result, ToolMessage) else "Done."

    try:
        recorded = await check.call(tool.name, _schema(tool), call["args"], run)
    except _FailedError:
        return results[0]
    return results[0] if results else recorded


def _schema(tool: BaseTool) -> dict[str, Any]:
    schema: Any = tool.tool_call_schema
    return schema if isinstance(schema, dict) else dict(schema.model_json_schema())


def _turns(messages: list[AnyMessage]) -> Iterator[Turn]:
    for number, message in enumerate(messages):
        if isinstance(message, HumanMessage) or (isinstance(message, AIMessage) and message.text):
            yield Said("user" if message.type == "human" else "assistant", str(message.text))
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            later = (each for each in messages[number:] if isinstance(each, ToolMessage))
            result = next((each.content for each in later if each.tool_call_id == call["id"]), None)
            to = (
                call["name"].removeprefix(_TRANSFER) if call["name"].startswith(_TRANSFER) else None
            )
            yield Called(call["id"] or "", call["name"], call["args"], result, to)
