"""The airline in Google's ADK: a coordinator with `sub_agents`, which transfer to each other."""

import asyncio
import sys

from airline import INSTRUCTIONS, change_seat, find_booking
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode  # type: ignore[attr-defined]
from google.adk.apps import App
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai.types import UserContent
from mcp import StdioServerParameters
from scripted_model import serve

from handoff_workbench.integrations.google_adk import SignedHandoffs  # +

model = OpenAILlm(model="scripted", base_url=serve(), api_key="unused")
server = StdioServerParameters(command=sys.executable, args=["policy_server.py"])
policies = McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=60))

editor = LlmAgent(name="editor", model=model, instruction=INSTRUCTIONS["editor"])
faq = LlmAgent(
    name="faq", model=model, instruction=INSTRUCTIONS["faq"], tools=[policies, AgentTool(editor)]
)
seats = LlmAgent(
    name="seats", model=model, instruction=INSTRUCTIONS["seats"], tools=[find_booking, change_seat]
)
triage = LlmAgent(
    name="triage", model=model, instruction=INSTRUCTIONS["triage"], sub_agents=[seats, faq]
)
app = App(
    name="airline",
    root_agent=triage,
    plugins=[SignedHandoffs("team.yaml", triage)],  # +
)


async def answer(runner: Runner, conversation: str, message: str) -> None:
    async for event in runner.run_async(
        user_id="passenger",
        session_id=conversation,
        new_message=UserContent(message),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE),
    ):
        if event.error_code:
            raise RuntimeError(event.error_message)
        if event.partial and event.content:
            print("".join(it.text or "" for it in event.content.parts or ()), end="", flush=True)
    print(f" ({event.author})")


async def main(conversation: str, *messages: str) -> None:
    sessions = SqliteSessionService("adk.db")
    async with Runner(app=app, session_service=sessions, auto_create_session=True) as runner:
        for message in messages:
            await answer(runner, conversation, message)


asyncio.run(main(*sys.argv[1:]))
