"""The airline in Pydantic AI: an agent's output names the next agent, which the app then runs."""

import asyncio
import shelve
import sys
from collections.abc import AsyncIterable
from pathlib import Path
from typing import Any, Literal

from airline import INSTRUCTIONS, change_seat, find_booking
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    ModelMessagesTypeAdapter,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ToolOutput,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from scripted_model import serve

from handoff_workbench.integrations.pydantic_ai import SignedHandoffs  # +

handoffs = SignedHandoffs("team.yaml")  # +
model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=serve(), api_key="unused"))
policies = MCPToolset[None](Path("policy_server.py"), init_timeout=60)


class ToTriage(BaseModel):
    agent: Literal["triage"] = "triage"


class ToSeats(BaseModel):
    agent: Literal["seats"] = "seats"


class ToFaq(BaseModel):
    agent: Literal["faq"] = "faq"


def agent(name: str, *transfers: ToolOutput[Any], **options: Any) -> Agent[None, Any]:
    return Agent(
        model,
        name=name,
        instructions=INSTRUCTIONS[name],
        output_type=[str, *transfers],
        capabilities=[handoffs],  # +
        **options,
    )


to_triage = ToolOutput(ToTriage, name="transfer_to_triage")
to_seats = ToolOutput(ToSeats, name="transfer_to_seats")
to_faq = ToolOutput(ToFaq, name="transfer_to_faq")
editor = agent("editor")
agents = {
    "triage": agent("triage", to_seats, to_faq),
    "seats": agent("seats", to_triage, tools=[find_booking, change_seat]),
    "faq": agent("faq", to_triage, toolsets=[policies]),
}


@agents["faq"].tool(name="editor")
async def shorten(context: RunContext[None], text: str) -> str:
    """Shorten a text."""
    return str((await editor.run(text, usage=context.usage)).output)


async def show(_: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                print(text, end="", flush=True)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                print(text, end="", flush=True)


async def answer(conversation: str, message: str | None) -> None:
    with shelve.open("pydantic-ai") as sessions:
        name, stored = sessions.get(conversation, ("triage", b"[]"))
    history = ModelMessagesTypeAdapter.validate_json(stored)
    while True:
        result = await agents[name].run(message, message_history=history, event_stream_handler=show)
        if isinstance(result.output, str):
            break
        name, history, message = result.output.agent, result.all_messages(), None
    print(f" ({name})")
    with shelve.open("pydantic-ai") as sessions:
        sessions[conversation] = name, result.all_messages_json()


async def main(conversation: str, *messages: str) -> None:
    for message in messages:
        async with handoffs.turn(conversation):  # +
            await answer(conversation, message)


asyncio.run(main(*sys.argv[1:]))
