"""The time that signed handoffs add to an app in each framework, whose model answers at once."""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..client import Client
from ..integrations.teams import BaseHandoffs
from ..scenarios.participants import Participants, new_participants
from .stack import throwaway_stack
from .timing import Figures, median, seconds

ROUNDS = 30

_TRANSFER, _INPUT_TOKENS, _OUTPUT_TOKENS = "transfer_to_reviewer", 100, 10
_FILE = {
    "handoffs": {
        "from": "triage",
        "to": "reviewer",
        "goal": "Review the code",
        "until": "handed_back",
        "authority": {
            "allow": {
                "capabilities": ["repo.read", "repo.comment"],
                "resources": "repo://acme/shop/*",
            },
            "budget": {"money": "0.01 USD", "tokens": 100_000},
            "expires": "1h",
        },
    },
    "tools": {
        "read": {"capability": "repo.read", "resources": "{path}", "read_only": True},
        "comment": {"capability": "repo.comment", "resources": "{path}"},
    },
    "prices": {"scripted": {"input": "0.15 USD", "output": "0.60 USD"}},
}

_Connect = Callable[[str], Client]
_App = Callable[[str], Awaitable[None]]
"""Sends a message in the given conversation."""
_Call = tuple[str, dict[str, Any]]


@dataclass
class _Script:
    """The model makes the call that is due, if there is one, and otherwise answers."""

    due: list[_Call] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)

    def next(self) -> _Call | None:
        return self.due.pop() if self.due else None

    def tools(self) -> list[Callable[[str], Awaitable[str]]]:
        async def read(path: str) -> str:
            """Read a file."""
            self.ran.append(path)
            return path

        async def comment(path: str) -> str:
            """Comment on a file."""
            return await read(path)

        return [read, comment]


async def measure() -> Figures:
    """A tool call's figure includes metering the model request that reads its result."""
    frameworks = {
        "openai_agents": _openai_agents,
        "google_adk": _google_adk,
        "langgraph": _langgraph,
        "pydantic_ai": _pydantic_ai,
    }
    figures = {}
    # Each handoff would log that it waits for approval.
    logging.getLogger("handoff_workbench.integrations").setLevel(logging.ERROR)
    with throwaway_stack() as stack:
        async with new_participants(stack.home) as participants:
            for name, build in frameworks.items():
                script, added = _Script(), defaultdict(list)
                plain = build(script, None)
                signed = build(script, lambda agent: Client(agent, home=stack.home.path))
                for _ in range(ROUNDS):
                    theirs = await _conversation(plain, script, participants)
                    ours = await _conversation(signed, script, participants)
                    for step in ours:
                        added[step].append(ours[step] - theirs[step])
                figures[name] = {step: median(each, 1e3) for step, each in added.items()}
    return {"framework_added_ms": figures}


async def _conversation(app: _App, script: _Script, participants: Participants) -> dict[str, float]:
    """Time each step of a new conversation, so that every round has a history of one length."""
    conversation = secrets.token_hex(8)

    async def turn(*calls: _Call) -> float:
        script.due[:] = calls
        return await seconds(app(conversation))

    spans = {"first_agent_turn": await turn()}
    transfer = asyncio.create_task(turn((_TRANSFER, {})))
    while not transfer.done():
        async for handoff in participants.triage.handoffs(work=conversation, state="created"):
            await participants.approve(handoff)
        await asyncio.wait([transfer], timeout=0.1)
    await transfer
    spans["specialist_turn"] = await turn()
    for step, tool in (("read", "read"), ("side_effect", "comment")):
        path = f"repo://acme/shop/{conversation}-{tool}"
        spans[step] = await turn((tool, {"path": path})) - spans["specialist_turn"]
        if path not in script.ran:
            raise RuntimeError(f"{tool} did not run, so its time means nothing")
    return spans


def _turn(handoffs: BaseHandoffs | None, conversation: str) -> AbstractAsyncContextManager[object]:
    return handoffs.turn(conversation) if handoffs else nullcontext()


def _call_id() -> str:
    return f"call_{secrets.token_hex(8)}"


def _openai_agents(script: _Script, connect: _Connect | None) -> _App:
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
    from agents.testing import assistant_message, function_call

    from ..integrations.openai_agents import SignedHandoffs

    class Scripted(Model):
        model = "scripted"

        async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
            call = script.next()
            said = function_call(*call, call_id=_call_id()) if call else assistant_message("Done.")
            usage = Usage(requests=1, input_tokens=_INPUT_TOKENS, output_tokens=_OUTPUT_TOKENS)
            return ModelResponse([said], usage, None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError

    tools: list[Any] = [function_tool(each) for each in script.tools()]
    reviewer = Agent[None]("reviewer", model=Scripted(), tools=tools)
    triage = Agent[None]("triage", model=Scripted(), handoffs=[reviewer])
    handoffs = SignedHandoffs(_FILE, triage, connect=connect) if connect else None
    stored: dict[str, tuple[Agent[None], list[Any]]] = {}

    async def answer(conversation: str) -> None:
        agent, items = stored.get(conversation, (triage, []))
        items = [*items, {"role": "user", "content": "Go on."}]
        async with _turn(handoffs, conversation):
            result = await Runner.run(agent, items, run_config=RunConfig(tracing_disabled=True))
        stored[conversation] = result.last_agent, result.to_input_list()

    return answer


def _google_adk(script: _Script, connect: _Connect | None) -> _App:
    from google.adk.agents import LlmAgent
    from google.adk.apps import App
    from google.adk.models.base_llm import BaseLlm
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from ..integrations.google_adk import SignedHandoffs

    class Scripted(BaseLlm):
        async def generate_content_async(
            self, llm_request: LlmRequest, stream: bool = False
        ) -> AsyncGenerator[LlmResponse, None]:
            part = types.Part(text="Done.")
            if call := script.next():
                if call[0] == _TRANSFER:
                    call = "transfer_to_agent", {"agent_name": "reviewer"}
                part = types.Part.from_function_call(name=call[0], args=call[1])
            usage = types.GenerateContentResponseUsageMetadata(
                prompt_token_count=_INPUT_TOKENS, candidates_token_count=_OUTPUT_TOKENS
            )
            yield LlmResponse(content=types.ModelContent([part]), usage_metadata=usage)

    model = Scripted(model="scripted")
    reviewer = LlmAgent(name="reviewer", model=model, tools=[*script.tools()])
    triage = LlmAgent(name="triage", model=model, sub_agents=[reviewer])
    handoffs = SignedHandoffs(_FILE, triage, connect=connect) if connect else None
    app = App(name="bench", root_agent=triage, plugins=[handoffs] if handoffs else [])
    runner = InMemoryRunner(app=app)
    runner.auto_create_session = True

    async def answer(conversation: str) -> None:
        message = types.UserContent("Go on.")
        async for it in runner.run_async(user_id="u", session_id=conversation, new_message=message):
            if it.error_code:
                raise RuntimeError(it.error_message)

    return answer


def _langgraph(script: _Script, connect: _Connect | None) -> _App:
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime, tool
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    from ..integrations.langgraph import SignedHandoffs

    class Scripted(BaseChatModel):
        model: str = "scripted"

        @property
        def _llm_type(self) -> str:
            return self.model

        def bind_tools(self, *_: Any, **__: Any) -> Any:
            return self

        def _generate(self, *_: Any, **__: Any) -> ChatResult:
            call = script.next()
            calls = [{"id": _call_id(), "name": call[0], "args": call[1]}] if call else []
            usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": _OUTPUT_TOKENS}
            usage["total_tokens"] = sum(usage.values())
            said = AIMessage("" if call else "Done.", tool_calls=calls, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=said)])

    class State(MessagesState):
        agent: str

    @tool(_TRANSFER)
    async def transfer(runtime: ToolRuntime) -> Command[str]:
        """Transfer to the reviewer."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done], "agent": "reviewer"}
        return Command(goto="reviewer", update=update, graph=Command.PARENT)

    handoffs = SignedHandoffs(_FILE, connect=connect) if connect else None
    builder, middleware = StateGraph(State), [handoffs] if handoffs else []
    tools: dict[str, list[Any]] = {"triage": [transfer], "reviewer": script.tools()}
    for name, own in tools.items():
        builder.add_node(name, create_agent(Scripted(), own, middleware=middleware, name=name))
    builder.add_conditional_edges(START, lambda state: state.get("agent", "triage"))
    graph: Any = builder.compile(checkpointer=InMemorySaver())

    async def answer(conversation: str) -> None:
        config = {"configurable": {"thread_id": conversation}}
        async with _turn(handoffs, conversation):
            await graph.ainvoke({"messages": [HumanMessage("Go on.")]}, config)

    return answer


def _pydantic_ai(script: _Script, connect: _Connect | None) -> _App:
    from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, ToolOutput
    from pydantic_ai.models.function import FunctionModel

    from ..integrations.pydantic_ai import SignedHandoffs

    async def respond(*_: Any) -> ModelResponse:
        call = script.next()
        usage = RequestUsage(input_tokens=_INPUT_TOKENS, output_tokens=_OUTPUT_TOKENS)
        return ModelResponse([ToolCallPart(*call) if call else TextPart("Done.")], usage=usage)

    @dataclass
    class Transfer:
        pass

    model = FunctionModel(respond, model_name="scripted")
    handoffs = SignedHandoffs(_FILE, connect=connect) if connect else None
    options: dict[str, Any] = {"capabilities": [handoffs] if handoffs else []}
    outputs: list[Any] = [str, ToolOutput(Transfer, name=_TRANSFER)]
    triage = Agent[None, Any](model, name="triage", output_type=outputs, **options)
    reviewer = Agent[None, Any](model, name="reviewer", tools=script.tools(), **options)
    stored: dict[str, tuple[Agent[None, Any], list[Any]]] = {}

    async def answer(conversation: str) -> None:
        agent, history = stored.get(conversation, (triage, []))
        async with _turn(handoffs, conversation):
            result = await agent.run("Go on.", message_history=history)
            if isinstance(result.output, Transfer):
                agent, result = reviewer, await reviewer.run(message_history=result.all_messages())
        stored[conversation] = agent, result.all_messages()

    return answer
