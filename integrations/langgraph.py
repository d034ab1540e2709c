"""Signed handoffs for LangGraph agents. See docs/how-to/agent-frameworks.md."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from ..client import Client, HandoffError, InvalidInput
from ..client._local.files import AnyPath
from ..core.tools.results import was_rejected
from .teams import BaseTeam, Paused
from .teams.conversations import Message, ToolCall, Turn
from .teams.intercept import intercept
from .teams.inventory import FoundTool
from .teams.tools import Outcome, ToolCheck, checking, is_for_the_model, pause_error, set_to

__all__ = ["Handoffs", "Paused", "Team"]

Graph = CompiledStateGraph[Any, Any, Any, Any]
_Result = ToolMessage | Command[Any]
_Method = Callable[..., Any]

_TRANSFER = "transfer_to_"
_MCP_CLIENTS = ("langchain.mcp.", "langchain_mcp_adapters.")
_REPLY: ContextVar[str | None] = ContextVar("reply", default=None)


class Handoffs(AgentMiddleware[Any, Any, Any]):
    """The middleware that every agent in a LangGraph `Team` needs. List it last.

    It turns calls of tools named `transfer_to_NAME` into handoffs, and adds such a tool for each
    name in `to`.
    """

    def __init__(self, *to: str) -> None:
        placeholder = partial(StructuredTool.from_function, lambda: None)
        self.tools = [placeholder(name=_TRANSFER + it, description=f"Ask {it}.") for it in to]

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        """Refuse to run outside a team. `Team` detects the middleware by this hook's graph node."""
        if ToolCheck.current() is None:
            raise InvalidInput("This agent belongs to a team. Run it with `team.run` or `serve`.")

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any] | AIMessage:
        """Check the tools that the model is offered, or give a receiver's reply in its place."""
        if (reply := _REPLY.get()) is not None:
            return AIMessage(reply)
        if check := ToolCheck.current():
            hosted = (tool for tool in request.tools if isinstance(tool, dict))
            check.require_none_hosted([str(it.get("name") or it.get("type", it)) for it in hosted])
            check.inventory.check_offered([it for tool in request.tools for it in _describe(tool)])
        return await handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """Pause the graph at a transfer, and refuse any other tool that leaves its agent."""
        call = request.tool_call
        # Later middleware could run a call twice, or turn a handoff's pause into an error.
        if not handler.__module__.startswith("langgraph.prebuilt"):
            raise InvalidInput("List Handoffs after every other middleware that wraps tool calls.")
        if call["name"].startswith(_TRANSFER):
            answer = interrupt({_TRANSFER: call["id"]})
            return ToolMessage(answer, tool_call_id=call["id"], name=call["name"])
        result = await handler(request)
        if any(isinstance(it, Command) and (it.graph or it.goto) for it in _as_list(result)):
            raise InvalidInput(f"{call['name']} leaves its agent. Name it {_TRANSFER}NAME.")
        return result


class Team(BaseTeam[Graph]):
    """Runs LangGraph agents, and turns each transfer between them into a signed handoff.

    Each agent needs the `Handoffs` middleware. The user talks to the first, whose checkpointer
    stores each conversation as a thread. `file` is the team file, as a path or a mapping. `connect`
    returns the client for an agent's name. `context` and `config` go to `ainvoke`, for every agent.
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
        super().__init__({agent.get_name(): agent for agent in agents}, file, connect, _describe)
        self._context, self._config, self._memory = context, config or {}, InMemorySaver()

    async def _open(self, name: str, agent: Graph, stored: str | None) -> "_Conversation":
        checkpointer = (agent.checkpointer or self._memory) if stored else InMemorySaver()
        config = self._config.copy()
        config["configurable"] = config.get("configurable", {}) | {"thread_id": stored or name}
        return _Conversation(agent.copy({"checkpointer": checkpointer}), config, self._context)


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
        with set_to(_REPLY, reply):
            await self.answer(results)

    async def _run(self, given: Any) -> Any:
        state = await self.graph.ainvoke(given, self.config, context=self.context)
        for each in state.get("__interrupt__", ()):
            if not (isinstance(each.value, dict) and _TRANSFER in each.value):
                raise pause_error()
        return state.get("structured_response") or _message(state["messages"][-1]).text


def _describe(value: Any) -> Iterator[FoundTool]:
    kind = value if issubclass(type(value), type) else type(value)
    if kind is not value and issubclass(kind, BaseTool):
        yield FoundTool(value.name, _function(value), value.name.startswith(_TRANSFER))
    elif kind.__name__ in ("MCPAdapter", "MultiServerMCPClient"):  # these are in optional packages
        yield FoundTool()


def _function(tool: BaseTool) -> object:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


async def _arun(
    original: _Method, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    """Check a tool call. Each reaches this or `_run`, after all middleware, in a graph or not."""
    run, call_id = _with_input(original, args, kwargs), kwargs.get("tool_call_id")
    try:
        with _checking(tool, call_id) as check:
            if check is None:
                return await run(tool_input)
            return await _call_checked(check, tool, tool_input, call_id, run)
    except HandoffError as error:
        return _error_message(error, tool, call_id)


def _run(original: _Method, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    run, call_id = _with_input(original, args, kwargs), kwargs.get("tool_call_id")
    try:
        with _checking(tool, call_id) as check:
            if check is None:
                return run(tool_input)
            in_thread = partial(asyncio.to_thread, run)
            checked = _call_checked(check, tool, tool_input, call_id, in_thread)
            with ThreadPoolExecutor(1) as pool:  # this thread may have an event loop already
                return pool.submit(copy_context().run, lambda: asyncio.run(checked)).result()
    except HandoffError as error:
        return _error_message(error, tool, call_id)


def _invoke(hook: _Method, original: _Method, tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
    """Check a subclass that overrides `invoke`, since it may never call `run`."""
    if not args or original.__module__.startswith("langchain_core."):
        return original(*args, **kwargs)
    given, *rest = args
    call = given if isinstance(given, dict) and given.get("type") == "tool_call" else {}

    def run(checked: Any, **_: Any) -> Any:
        return original(call | {"args": checked} if call else checked, *rest, **kwargs)

    return hook(run, tool, call.get("args", given), tool_call_id=call.get("id"))


def _with_input(original: _Method, args: Any, kwargs: Any) -> _Method:
    return lambda given, **more: original(given, *args, **kwargs | more)


def _checking(tool: BaseTool, call_id: str | None) -> AbstractContextManager[ToolCheck | None]:
    agent = ensure_config().get("metadata", {}).get("lc_agent_name", "")
    return checking(tool.name, _function(tool), agent, by_a_model=call_id is not None)


def _error_message(error: HandoffError, tool: BaseTool, call_id: str | None) -> ToolMessage:
    if call_id is None or not (ToolCheck.current() and is_for_the_model(error)):
        raise error
    return ToolMessage(str(error), status="error", tool_call_id=call_id, name=tool.name)


async def _call_checked(
    check: ToolCheck, tool: BaseTool, given: Any, call_id: str | None, run: _Method
) -> Any:
    schema = _schema(tool)
    if isinstance(given, str):  # the short way to call a tool of one argument
        given = dict(zip(schema.get("properties", ()), [given], strict=False))
    arguments = tool._filter_injected_args(given)
    injected = {name: value for name, value in given.items() if name not in arguments}
    # Only the result of a call with an id shows that the tool has handled an error.
    needs_id = call_id is None and bool(tool.handle_tool_error)
    ran = valid = False

    async def run_checked(checked: dict[str, Any]) -> Any:
        nonlocal ran, valid
        ran = True
        with suppress(Exception):  # the tool is about to fail in the same way, and to report it
            tool._parse_input(injected | checked, call_id)
            valid = True
        return await run(injected | checked, tool_call_id="direct" if needs_id else call_id)

    def outcome_of(result: Any) -> Outcome:
        errors = [each for each in _tool_messages(result) if each.status == "error"]
        is_mcp = str(getattr(_function(tool), "__module__", "")).startswith(_MCP_CLIENTS)
        if not (errors or isinstance(result, Exception)):
            return "done"
        rejected = is_mcp and errors and was_rejected(str(errors[0].text))
        return "not_done" if rejected or not valid else "unknown"

    result = await check.call(tool.name, schema, arguments, run_checked, outcome_of, _content)
    if call_id is not None and not ran:
        return ToolMessage(result, tool_call_id=call_id, name=tool.name)
    return result.content if needs_id and isinstance(result, ToolMessage) else result


def _content(result: Any) -> Any:
    if messages := _tool_messages(result):
        return messages[-1].content
    return "Done." if isinstance(result, Command) else result


def _tool_messages(result: Any) -> list[ToolMessage]:
    """Return the messages in a result. A tool may return them, or commands that add them."""
    found = []
    for each in _as_list(result):
        update = each.update if isinstance(each, Command) else {"messages": each}
        found += _as_list(update.get("messages") if isinstance(update, dict) else update)
    return [each for each in found if isinstance(each, ToolMessage)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _schema(tool: BaseTool) -> dict[str, Any]:
    schema: Any = tool.tool_call_schema
    return schema if isinstance(schema, dict) else dict(schema.model_json_schema())


def _message(message: AnyMessage) -> Message:
    return Message.of("user" if message.type == "human" else "assistant", message.content)


def _turns(messages: list[AnyMessage]) -> Iterator[Turn]:
    for number, message in enumerate(messages):
        if isinstance(message, HumanMessage) or (isinstance(message, AIMessage) and message.text):
            yield _message(message)
        for call in message.tool_calls if isinstance(message, AIMessage) else ():
            later = (each for each in messages[number:] if isinstance(each, ToolMessage))
            result = next((each.content for each in later if each.tool_call_id == call["id"]), None)
            name = call["name"]
            to = name.removeprefix(_TRANSFER) if name.startswith(_TRANSFER) else None
            yield ToolCall(call["id"] or "", name, call["args"], result, to)


intercept(BaseTool, "arun", _arun)
intercept(BaseTool, "run", _run)
intercept(BaseTool, "ainvoke", partial(_invoke, _arun))
intercept(BaseTool, "invoke", partial(_invoke, _run))
