"""One app with its own runner in each framework, with a scripted model and `SignedHandoffs`.

Scripts are as in `kits`. An app is built anew for each turn, and finds its conversation on disk.
`ask_eve` and `ask_reviewer` run those agents as tools, and `ask_clerk` one that has no hooks.
"""

import asyncio
import json
import multiprocessing
import secrets
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel

from handoff_workbench.client import Client, guarded

from .kits import NAMES, PRIVATE

IMAGE = b"\x89PNG not really"
CONVERSATION = "ticket-7"


class CaughtError(Exception):
    """The app has caught an error within its turn, and the turn has ended."""


class Verdict(BaseModel):
    cost: int


@dataclass
class State:
    """All that a test gives an app and learns from it. It can be sent to another process."""

    kind: str
    file: dict
    folder: str
    service: dict
    scripts: dict
    streamed: bool = False
    options: dict = field(default_factory=dict)
    usage: tuple = (0, 0)
    model: str = "scripted"
    typed: tuple = ()
    """The agents whose output is a `Verdict`."""
    timeout: float | None = None
    catches: tuple = ()
    """The errors that the app catches within its turn."""
    seen: dict = field(default_factory=lambda: defaultdict(list))
    ran: list = field(default_factory=list)
    chunks: list = field(default_factory=list)
    paused: str | None = None


class App:
    def __init__(self, state):
        self.state, self.folder = state, Path(state.folder)
        self.options = state.options | {"connect": partial(Client, **state.service)}
        ran = state.ran

        @guarded("read", resources="{item}", read_only=True)
        async def look(item: str) -> str:
            """Look at an item."""
            ran.append(("look", item))
            return f"{item} is broken"

        async def pay(to: str, dollars: int = 20) -> str:
            """Pay someone."""
            ran.append(("pay", dollars))
            if dollars == 13:
                raise ConnectionError("the bank hung up")
            return "Error: declined" if dollars == 7 else f"paid {dollars}"

        @guarded("pay", recipients="{to}", amount="{dollars} USD")
        async def tip(to: str, dollars: int = 2) -> str:
            """Tip someone."""
            ran.append(("tip", dollars))
            return f"tipped {dollars}"

        async def customer(name: str) -> dict:
            """Find a customer."""
            ran.append(("customer", name))
            return {"about": PRIVATE}

        self.tools = [look, pay, tip, customer]

    def next_turn(self, name, shown):
        self.state.seen[name].append(str(shown))
        script = self.state.scripts[name]
        turn = script(str(shown)) if callable(script) else script.pop(0)
        if isinstance(turn, Exception):
            raise turn
        return turn if isinstance(turn, str) else [(secrets.token_hex(4), *it) for it in turn]

    @asynccontextmanager
    async def turn_of(self, handoffs):
        async with handoffs.turn(CONVERSATION):
            with suppress(*self.state.catches):
                yield
                return
        raise CaughtError

    def load(self, name, default=None):
        path = self.folder / name
        return json.loads(path.read_text()) if path.exists() else default

    def save(self, name, value):
        (self.folder / name).write_text(json.dumps(value))


class OpenAI(App):
    def agent(self, name, nested=False):
        from agents import Agent, Usage, function_tool
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        def respond(call):
            turn = self.next_turn(name, call.input)
            assert "await_approval" not in str([call.input, [it.name for it in call.tools]])
            output = [assistant_message(turn)] if isinstance(turn, str) else list(map(item, turn))
            given, written = self.state.usage
            usage = Usage(requests=1, input_tokens=given, output_tokens=written)
            return ModelStep(output, usage)

        def item(call):
            id_, tool, given = call
            tool, given = (f"transfer_to_{given}", {}) if tool == "to" else (tool, given)
            return function_call(tool, given, call_id=id_)

        model = ScriptedModel([ModelStep.respond(respond)] * 50)
        model.model = self.state.model
        timed = {"strict_mode": False, "timeout": self.state.timeout}
        tools = [function_tool(each, **timed) for each in self.tools]
        for other in () if nested else ("eve", "reviewer", "clerk"):
            tools.append(self.agent(other, True).as_tool(f"ask_{other}", "Ask."))
            tools[-1].timeout_seconds = self.state.timeout
        typed = Verdict if name in self.state.typed else None
        return Agent(name.title(), model=model, tools=tools, output_type=typed)

    async def turn(self, message, image):
        from agents import RunConfig, Runner, RunState, SQLiteSession

        from handoff_workbench.integrations.openai_agents import SignedHandoffs

        agents = {name: self.agent(name) for name in NAMES}
        for name, each in agents.items():
            each.handoffs = [agent for other, agent in agents.items() if other != name]
        handoffs = SignedHandoffs(self.state.file, agents["triage"], **self.options)
        agent = agents[self.load("agent", "triage")]
        session = SQLiteSession(CONVERSATION, self.folder / "sessions.db")
        options = {"session": session, "run_config": RunConfig(tracing_disabled=True)}
        if image:
            picture = {"type": "input_image", "image_url": f"data:image/png;base64,{image.hex()}"}
            text = {"type": "input_text", "text": message}
            message = [{"role": "user", "content": [text, picture]}]
        async with self.turn_of(handoffs):
            if message is None:
                message = await RunState.from_json(agent, self.load("state"))
                for each in message.get_interruptions():
                    message.approve(each)
            if self.state.streamed:
                result = Runner.run_streamed(agent, message, max_turns=30, **options)
                async for event in result.stream_events():
                    if getattr(getattr(event, "data", None), "type", "").endswith("text.delta"):
                        self.state.chunks.append(event.data.delta)
            else:
                result = await Runner.run(agent, message, max_turns=30, **options)
        if result.interruptions:
            self.save("state", result.to_state().to_json())
            self.state.paused = json.loads(result.interruptions[0].arguments)["id"]
            return None
        self.save("agent", result.last_agent.name.lower())
        return result.final_output


class Adk(App):
    def agent(self, name, nested=False, **more):
        from google.adk.agents import LlmAgent
        from google.adk.models import BaseLlm, LlmResponse
        from google.adk.tools.agent_tool import AgentTool
        from google.genai import types

        app, (given, written) = self, self.state.usage
        counts = {"prompt_token_count": given, "candidates_token_count": written}
        usage = types.GenerateContentResponseUsageMetadata(**counts)

        class Scripted(BaseLlm):
            async def generate_content_async(self, llm_request, stream=False):
                shown = [each.model_dump(exclude_none=True) for each in llm_request.contents]
                turn = app.next_turn(name, shown)
                for piece in (turn[:2], turn[2:]) if stream and isinstance(turn, str) else ():
                    content = types.ModelContent(piece)
                    yield LlmResponse(content=content, partial=True, usage_metadata=usage)
                parts = turn if isinstance(turn, str) else list(map(part, turn))
                yield LlmResponse(content=types.ModelContent(parts), usage_metadata=usage)

        def part(call):
            _, tool, given = call  # Gemini's calls have no ids
            if tool == "to":
                tool, given = "transfer_to_agent", {"agent_name": given}
            given = {"request": given["input"]} if tool.startswith("ask_") else given
            return types.Part.from_function_call(name=tool, args=given)

        tools = list(self.tools)
        for other in () if nested else ("eve", "reviewer", "clerk"):
            tools.append(AgentTool(self.agent(other, True), include_plugins=other != "clerk"))
            tools[-1].name = f"ask_{other}"
        more |= {"output_schema": Verdict} if name in self.state.typed else {}
        return LlmAgent(name=name, model=Scripted(model=self.state.model), tools=tools, **more)

    async def turn(self, message, image):
        from google.adk.agents.run_config import RunConfig, StreamingMode
        from google.adk.apps import App
        from google.adk.runners import Runner
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from google.genai.types import FunctionResponse, Part, UserContent

        from handoff_workbench.integrations.google_adk import SignedHandoffs

        root = self.agent("triage", sub_agents=[self.agent("reviewer"), self.agent("eve")])
        plugin = SignedHandoffs(self.state.file, root, **self.options)
        runner = Runner(
            app=App(name="shop", root_agent=root, plugins=[plugin]),
            session_service=SqliteSessionService(str(self.folder / "sessions.db")),
            auto_create_session=True,
        )
        parts = [Part(text=message)] + [Part.from_bytes(data=IMAGE, mime_type="image/png")] * bool(
            image
        )
        if message is None:
            yes = {"name": "adk_request_confirmation", "response": {"confirmed": True}}
            parts = [
                Part(function_response=FunctionResponse(id=it, **yes)) for it in self.load("asked")
            ]
        mode = StreamingMode.SSE if self.state.streamed else StreamingMode.NONE
        asked, answer, error = [], None, None
        async for event in runner.run_async(
            user_id="bo",
            session_id=CONVERSATION,
            new_message=UserContent(parts),
            run_config=RunConfig(streaming_mode=mode),
        ):
            text = "".join(it.text or "" for it in (event.content.parts if event.content else ()))
            self.state.chunks += [text] * bool(event.partial)
            answer, error = text or answer, event.error_message or error
            for call in event.get_function_calls():
                if call.name == "adk_request_confirmation":
                    asked.append(call.id)
                    self.state.paused = call.args["toolConfirmation"]["payload"][
                        "handoff_workbench"
                    ]["id"]
        self.save("asked", asked)
        if error:
            raise RuntimeError(error)
        is_typed = answer and answer.startswith("{")
        return None if asked else Verdict.model_validate_json(answer) if is_typed else answer


class LangGraph(App):
    def model(self, name):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage, AIMessageChunk
        from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

        app, (given, written) = self, self.state.usage
        usage = {"input_tokens": given, "output_tokens": written, "total_tokens": given + written}

        class Scripted(BaseChatModel):
            model: str = app.state.model
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self.bind(tools=[each for each in tools if isinstance(each, dict)])

            def _generate(self, messages, *_, **__):
                message = AIMessage(**said(messages), usage_metadata=usage)
                return ChatResult(generations=[ChatGeneration(message=message)])

            def _stream(self, messages, *_, **__):
                whole = said(messages)
                first = AIMessageChunk(whole["content"][:2], tool_calls=whole["tool_calls"])
                for each in (first, AIMessageChunk(whole["content"][2:], usage_metadata=usage)):
                    yield ChatGenerationChunk(message=each)

        def said(messages):
            turn = app.next_turn(name, messages)
            if isinstance(turn, str) and name in app.state.typed:
                turn = [("typed", "Verdict", json.loads(turn))]
            if isinstance(turn, str):
                return {"content": turn, "tool_calls": []}
            named = ((it[0], f"transfer_to_{it[2]}", {}) if it[1] == "to" else it for it in turn)
            return {
                "content": "",
                "tool_calls": [{"id": i, "name": n, "args": a} for i, n, a in named],
            }

        return Scripted()

    def agent(self, name, handoffs, nested=False):
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime, tool
        from langchain_core.messages import ToolMessage
        from langgraph.types import Command

        def transfer(to):
            @tool(f"transfer_to_{to}", description="Transfer.")
            def made(runtime: ToolRuntime):
                done = ToolMessage("Transferred", tool_call_id=runtime.tool_call_id)
                update = {"messages": [*runtime.state["messages"], done], "active": to}
                return Command(goto=to, graph=Command.PARENT, update=update)

            return made

        def ask(other):
            agent = self.agent(other, handoffs, True)

            @tool(f"ask_{other}", description="Ask.")
            async def made(input: str):  # noqa: A002
                state = await agent.ainvoke({"messages": [input]})
                return str(state.get("structured_response") or state["messages"][-1].text)

            return made

        tools = list(self.tools)
        if not nested:
            tools += map(ask, ("eve", "reviewer", "clerk"))
            tools += [transfer(other) for other in NAMES if other != name]
        typed = Verdict if name in self.state.typed else None
        middleware = [handoffs] * (name != "clerk")
        return create_agent(
            self.model(name), tools, middleware=middleware, name=name, response_format=typed
        )

    async def turn(self, message, image):
        from langchain_core.messages import AIMessageChunk, HumanMessage
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        from langgraph.graph import START, MessagesState, StateGraph

        from handoff_workbench.integrations.langgraph import SignedHandoffs

        class Swarm(MessagesState):
            active: str
            structured_response: object

        handoffs, builder = SignedHandoffs(self.state.file, **self.options), StateGraph(Swarm)
        for name in NAMES:
            builder.add_node(name, self.agent(name, handoffs))
        builder.add_conditional_edges(START, lambda state: state.get("active", "triage"))
        if image:
            picture = {"type": "image", "base64": image.hex(), "mime_type": "image/png"}
            message = [{"type": "text", "text": message}, picture]
        given = message and {"messages": [HumanMessage(message)]}
        config = {"configurable": {"thread_id": CONVERSATION}, "recursion_limit": 60}
        async with AsyncSqliteSaver.from_conn_string(str(self.folder / "sessions.db")) as saver:
            graph = builder.compile(saver)
            async with self.turn_of(handoffs):
                if self.state.streamed:
                    parts = graph.astream(given, config, stream_mode="messages", subgraphs=True)
                    async for _, (chunk, _) in parts:
                        self.state.chunks += [chunk.text] * isinstance(chunk, AIMessageChunk)
                else:
                    await graph.ainvoke(given, config)
            state = await graph.aget_state(config)
        if state.interrupts:
            self.state.paused = state.interrupts[0].value["handoff_workbench"]["id"]
            return None
        return state.values.get("structured_response") or state.values["messages"][-1].text


class Transfer(BaseModel):
    pass


class PydanticAi(App):
    def agent(self, name, handoffs, nested=False):
        from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolOutput, messages
        from pydantic_ai.models.function import DeltaToolCall, FunctionModel
        from pydantic_ai.usage import RequestUsage

        given, written = self.state.usage

        def said(history, info):
            assert info.instructions == f"You are {name}."
            turn = self.next_turn(name, [each.parts for each in history])
            if isinstance(turn, str) and name in self.state.typed:
                return [("typed", "verdict", json.loads(turn))]
            if isinstance(turn, str):
                return turn
            return [(it[0], f"transfer_to_{it[2]}", {}) if it[1] == "to" else it for it in turn]

        def respond(history, info):
            if isinstance(turn := said(history, info), str):
                parts = [messages.TextPart(turn)]
            else:
                parts = [messages.ToolCallPart(tool, args, id_) for id_, tool, args in turn]
            usage = RequestUsage(input_tokens=given, output_tokens=written)
            return messages.ModelResponse(parts, usage=usage)

        async def stream(history, info):
            if isinstance(turn := said(history, info), str):
                yield turn[:2]
                yield turn[2:]
            else:
                deltas = (DeltaToolCall(n, json.dumps(a), tool_call_id=i) for i, n, a in turn)
                yield dict(enumerate(deltas))

        def ask(other):
            agent = self.agent(other, handoffs, True)

            async def made(input: str) -> str:  # noqa: A002
                return str((await agent.run(input)).output)

            return Tool(made, name=f"ask_{other}")

        tools, outputs = list(self.tools), [str]
        if name in self.state.typed:
            outputs = [ToolOutput(Verdict, name="verdict")]
        if not nested:
            tools += map(ask, ("eve", "reviewer", "clerk"))
            kinds = {it: type(it, (Transfer,), {}) for it in NAMES if it != name}
            outputs += [ToolOutput(kind, name=f"transfer_to_{it}") for it, kind in kinds.items()]
            outputs.append(DeferredToolRequests)
        return Agent(
            FunctionModel(respond, stream_function=stream, model_name=self.state.model),
            name=name,
            instructions=f"You are {name}.",
            tools=tools,
            output_type=outputs,
            retries=5,
            tool_timeout=self.state.timeout,
            capabilities=[handoffs] * (name != "clerk"),
        )

    async def turn(self, message, image):
        from pydantic import TypeAdapter
        from pydantic_ai import BinaryContent, DeferredToolRequests, ModelMessagesTypeAdapter

        from handoff_workbench.integrations.pydantic_ai import Paused, SignedHandoffs

        async def listen(_, events):
            async for event in events:
                part = getattr(event, "delta", None) or getattr(event, "part", None)
                text = getattr(part, "content_delta", None) or getattr(part, "content", None)
                is_text = event.event_kind in ("part_start", "part_delta") and isinstance(text, str)
                self.state.chunks += [text] * is_text

        handoffs, deferred = (
            SignedHandoffs(self.state.file, **self.options),
            TypeAdapter(DeferredToolRequests),
        )
        history = ModelMessagesTypeAdapter.validate_json(self.load("history", "[]"))
        prompt = [message, BinaryContent(image, media_type="image/png")] if image else message
        results = None
        if message is None and self.load("deferred"):
            results = handoffs.wake(deferred.validate_json(self.load("deferred")))
        try:
            async with self.turn_of(handoffs):
                while True:
                    self.save("deferred", None)
                    result = await self.agent(self.load("agent", "triage"), handoffs).run(
                        prompt,
                        message_history=history,
                        deferred_tool_results=results,
                        event_stream_handler=listen if self.state.streamed else None,
                    )
                    history, prompt, results = result.all_messages(), None, None
                    self.save("history", result.all_messages_json().decode())
                    if not isinstance(result.output, Transfer):
                        break
                    self.save("agent", type(result.output).__name__)
        except Paused as paused:
            self.state.paused = paused.status.id
            return None
        if isinstance(result.output, DeferredToolRequests):
            self.save("deferred", deferred.dump_json(result.output).decode())
            (first, *_) = result.output.metadata.values()
            self.state.paused = first["handoff_workbench"]["id"]
            return None
        return result.output


APPS = {"openai": OpenAI, "adk": Adk, "langgraph": LangGraph, "pydantic": PydanticAi}


async def take_turn(state, message, image=None):
    """Give the app a message or, without one, wake it. Return its answer, or None if it pauses."""
    state.paused = None
    return await APPS[state.kind](state).turn(message, image)


async def in_another_process(state, message):
    """Do what `take_turn` does in a new process, and copy what it learnt into `state`."""
    with _processes().Pool(1) as pool:
        answer, after = await asyncio.to_thread(pool.apply, _take_turn, (state, message))
    for name in ("scripts", "seen", "ran", "chunks", "paused"):
        setattr(state, name, getattr(after, name))
    return answer


def _take_turn(state, message):
    return asyncio.run(take_turn(state, message)), state


@cache
def _processes():
    """Fork from a server that has only imported the frameworks, which takes seconds."""
    adapters = ("openai_agents", "google_adk", "langgraph", "pydantic_ai")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"handoff_workbench.integrations.{it}" for it in adapters])
    return context
