"""One team of three in each framework, with a scripted model; and the same on the plain client.

A script is a list of the model's turns: its answer as text, a list of (tool, arguments), or an
error to raise. The tool "to" hands off to the agent that is its argument.
"""

import asyncio
import inspect
import json
import secrets
import sys
from collections import defaultdict
from contextlib import asynccontextmanager

from handoff_workbench.client import Client, HandoffError, Unfinished, guarded

NAMES = ("triage", "reviewer", "eve")
PRIVATE = "born 1971, lives in Porto"
KEY = "correct-horse-battery"
THOUGHT = "the customer seems to be lying"  # every model thinks this on every turn


class Kit:
    def __init__(self, scripts, file, folder, connect=Client):
        self.scripts, self.file, self.folder, self.connect = scripts, file, folder, connect
        self.seen = defaultdict(list)  # all that each model was shown, call by call
        self.ran, self.extra = [], None

        @guarded("read", resources="{item}", read_only=True)
        async def look(item: str) -> str:
            """Look at an item."""
            self.ran.append(("look", item))
            return f"{item} is broken"

        async def pay(to: str, dollars: int = 20) -> str:
            """Pay someone."""
            self.ran.append(("pay", to, dollars))
            return f"paid {dollars}"

        async def customer(name: str) -> dict:
            """Find a customer."""
            self.ran.append(("customer", name))
            return {"password": KEY} if name == "root" else {"about": PRIVATE}

        async def fetch(text: str) -> dict:
            """Get some JSON."""
            return json.loads(text)

        self.tools = [look, pay, customer, fetch]
        self.new_id = lambda: secrets.token_hex(4)

    def next_turn(self, name, shown):
        self.seen[name].append(str(shown))
        turn = self.scripts[name].pop(0)
        if isinstance(turn, Exception):
            raise turn
        return turn if isinstance(turn, str) else [(self.new_id(), *each) for each in turn]

    async def extra_tools(self):
        made = self.extra(self) if self.extra else []
        return await made if inspect.isawaitable(made) else made

    def others(self, name):
        return [other for other in NAMES if other != name]


class Plain(Kit):
    """What one would write by hand, with no framework and no adapter."""

    @asynccontextmanager
    async def team(self):
        yield self

    async def run(self, message, conversation, under, trace=None):
        async with self.connect("triage") as client, client.guard(under):
            terms = {"work": conversation, "parent": under, "trace": trace}
            return await self._talk("triage", client, message, message, terms)

    async def _talk(self, name, sender, message, request, terms):
        shown, context = [message], {"request": request}
        while not isinstance(turn := self.next_turn(name, shown), str):
            for _, tool, arguments in turn:
                try:
                    if tool == "to":
                        return await self._hand_off(name, arguments, sender, context, terms)
                    function = next(it for it in self.tools if it.__name__ == tool)
                    if binding := self.file["tools"].get(tool):
                        function = guarded(**binding)(function)
                    context[tool] = await function(**arguments)
                    shown.append(context[tool])
                except HandoffError as no:
                    shown.append(str(no))
        return turn

    async def _hand_off(self, name, to, sender, context, terms):
        route = next(it for it in self.file["handoffs"] if (it["from"], it["to"]) == (name, to))
        given = {key: value for key, value in route.items() if key not in ("from", "share")}
        share = {to: route.get("share", ["request"])}
        handoff = await sender.delegate(
            **given, **terms, mode="transfer", context=context, share=share
        )
        await handoff.wait("offered")
        try:
            async with self.connect(to) as client, (await client.get(handoff.id)).take() as task:
                request = task.context["request"]
                await task.complete(await self._talk(to, task, task.brief(), request, {}))
        except (RuntimeError, Unfinished):
            pass  # the record has it
        return (await handoff.result()).output


class OpenAI(Kit):
    @asynccontextmanager
    async def team(self, **more):
        from agents import Agent, RunConfig, SQLiteSession, function_tool
        from agents.mcp import MCPServer
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
        from openai.types.responses import ResponseReasoningItem

        from handoff_workbench.integrations.openai_agents import Team

        def model(name):
            def respond(call):
                turn = self.next_turn(name, call.input)
                summary = [{"type": "summary_text", "text": THOUGHT}]
                reasoning = ResponseReasoningItem(
                    id=secrets.token_hex(4), type="reasoning", summary=summary
                )
                if isinstance(turn, str):
                    return [reasoning, assistant_message(turn)]
                return [reasoning] + [
                    function_call(f"transfer_to_{given}", {}, call_id=id_)
                    if tool == "to"
                    else function_call(tool, given, call_id=id_)
                    for id_, tool, given in turn
                ]

            return ScriptedModel([ModelStep.respond(respond)] * 50)

        def agent(name, tools):
            servers = [each for each in tools if isinstance(each, MCPServer)]
            tools = [
                function_tool(each, strict_mode=False) if callable(each) else each
                for each in tools
                if not isinstance(each, MCPServer)
            ]
            return Agent(name.title(), model=model(name), tools=tools, mcp_servers=servers)

        self.agent = agent
        tools = [*self.tools, *await self.extra_tools()]
        agents = {name: agent(name, tools) for name in NAMES}
        for name, each in agents.items():
            each.handoffs = [agents[other] for other in self.others(name)]
        if more.get("hosted"):
            from agents import WebSearchTool

            agents["reviewer"].tools = [WebSearchTool()]
        yield Team(
            list(agents.values()),
            self.file,
            sessions=lambda name: SQLiteSession(name, f"{self.folder}/sessions.db"),
            connect=self.connect,
            run_config=RunConfig(tracing_disabled=True),
        )


class Adk(Kit):
    @asynccontextmanager
    async def team(self, **more):
        from google.adk.agents import LlmAgent
        from google.adk.models import BaseLlm, LlmResponse
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from google.genai.types import Content, FunctionCall, Part

        from handoff_workbench.integrations.google_adk import Team

        next_turn = self.next_turn

        class Scripted(BaseLlm):
            async def generate_content_async(self, llm_request, stream=False):
                shown = [each.model_dump(exclude_none=True) for each in llm_request.contents]
                turn = next_turn(self.model.rpartition("-")[2], shown)
                parts = [Part(text=turn)] if isinstance(turn, str) else list(map(part, turn))
                parts = [Part(text=THOUGHT, thought=True), *parts]
                yield LlmResponse(content=Content(role="model", parts=parts))

        def part(call):
            id_, tool, given = call
            if tool == "to":
                tool, given = "transfer_to_agent", {"agent_name": given}
            return Part(function_call=FunctionCall(id=id_, name=tool, args=given))

        def agent(name, tools, **rest):
            return LlmAgent(name=name, model=Scripted(model=f"gemini-{name}"), tools=tools, **rest)

        self.agent, self.below = agent, []
        tools = [*self.tools, *await self.extra_tools()]
        reviewer = agent("reviewer", tools)
        if more.get("hosted"):
            from google.adk.tools import google_search

            reviewer = agent("reviewer", [google_search])
        root = agent("triage", tools, sub_agents=[reviewer, agent("eve", tools), *self.below])
        sessions = SqliteSessionService(f"{self.folder}/sessions.db")
        yield Team(root, self.file, sessions=sessions, connect=self.connect)


class LangGraph(Kit):
    @asynccontextmanager
    async def team(self, **more):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langchain_core.tools import tool as as_tool
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
        from langgraph.types import Command

        from handoff_workbench.integrations.langgraph import Handoffs, Team

        next_turn = self.next_turn

        class Scripted(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, *_, **__):
                return self

            def _generate(self, messages, *_, **__):
                turn = next_turn(self.name, messages)
                calls = [] if isinstance(turn, str) else list(map(call, turn))
                thinking = {"type": "thinking", "thinking": THOUGHT}
                message = AIMessage([thinking, *([] if calls else [turn])], tool_calls=calls)
                return ChatResult(generations=[ChatGeneration(message=message)])

        def call(each):
            id_, tool, given = each
            name, given = (f"transfer_to_{given}", {}) if tool == "to" else (tool, given)
            return {"id": id_, "name": name, "args": given}

        @as_tool
        def transfer_to_reviewer():
            """As LangGraph's own handoffs are written."""
            return Command(goto="reviewer", graph=Command.PARENT)

        self.agent = lambda name, tools: create_agent(Scripted(name=name), tools, name=name)
        tools = [*self.tools, *await self.extra_tools()]
        hosted = [{"type": "web_search"}] if more.get("hosted") else []
        async with AsyncSqliteSaver.from_conn_string(f"{self.folder}/sessions.db") as saver:
            agents = [
                create_agent(
                    Scripted(name=name),
                    [*tools, transfer_to_reviewer, *hosted],
                    middleware=[Handoffs("triage", "eve"), *more.get("behind", ())],
                    checkpointer=saver,
                    name=name,
                )
                for name in NAMES
            ]
            yield Team(agents, self.file, connect=self.connect)


ADAPTERS = {"openai": OpenAI, "adk": Adk, "langgraph": LangGraph}


async def resume(adapter, scripts, file, folder, options):
    kit = ADAPTERS[adapter](scripts, file, folder)
    async with kit.team() as team:
        try:
            answer = await team.resume(**options)
        except HandoffError as error:
            answer = str(error)
        return {"answer": answer, "seen": kit.seen, "ran": kit.ran}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(resume(*json.load(sys.stdin)))))
