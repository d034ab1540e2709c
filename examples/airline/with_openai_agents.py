"""The airline in the OpenAI Agents SDK: `handoffs`, and the last agent takes the next message."""

import asyncio
import shelve
import sys

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStdio
from airline import INSTRUCTIONS, change_seat, find_booking
from openai import AsyncOpenAI
from openai.types.responses import ResponseTextDeltaEvent
from scripted_model import serve

from handoff_workbench.integrations.openai_agents import SignedHandoffs  # +

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=serve(), api_key="unused"))
base = Agent[None]("base", model=model, model_settings=ModelSettings(include_usage=True))
policies = MCPServerStdio(
    {"command": sys.executable, "args": ["policy_server.py"]}, client_session_timeout_seconds=60
)

editor = base.clone(name="editor", instructions=INSTRUCTIONS["editor"])
faq = base.clone(
    name="faq",
    instructions=INSTRUCTIONS["faq"],
    tools=[editor.as_tool("editor", "Shorten a text.")],
    mcp_servers=[policies],
)
seats = base.clone(
    name="seats",
    instructions=INSTRUCTIONS["seats"],
    tools=[function_tool(find_booking), function_tool(change_seat)],
)
triage = base.clone(name="triage", instructions=INSTRUCTIONS["triage"], handoffs=[seats, faq])
seats.handoffs = faq.handoffs = [triage]
agents = {each.name: each for each in (triage, seats, faq)}
handoffs = SignedHandoffs("team.yaml", triage)  # +


async def answer(conversation: str, message: str) -> None:
    with shelve.open("openai-agents") as last:
        agent = agents[last.get(conversation, "triage")]
    result = Runner.run_streamed(agent, message, session=SQLiteSession(conversation, "openai.db"))
    async for event in result.stream_events():
        if event.type == "raw_response_event" and isinstance(event.data, ResponseTextDeltaEvent):
            print(event.data.delta, end="", flush=True)
    print(f" ({result.last_agent.name})")
    with shelve.open("openai-agents") as last:
        last[conversation] = result.last_agent.name


async def main(conversation: str, *messages: str) -> None:
    async with policies:
        for message in messages:
            async with handoffs.turn(conversation):  # +
                await answer(conversation, message)


asyncio.run(main(*sys.argv[1:]))
