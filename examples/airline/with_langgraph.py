"""The airline in LangChain: agents as the nodes of a graph, and tools that return a `Command`."""

import asyncio
import sys
from pathlib import Path
from typing import Any, NotRequired

from airline import INSTRUCTIONS, change_seat, find_booking
from langchain.agents import AgentState, create_agent
from langchain.mcp import MCPAdapter
from langchain.messages import AIMessageChunk, HumanMessage, ToolMessage
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from scripted_chat_model import ScriptedChatModel

from handoff_workbench.integrations.langgraph import SignedHandoffs  # +

handoffs = SignedHandoffs("team.yaml")  # +


class State(AgentState[None]):
    active_agent: NotRequired[str]


def agent(name: str, *tools: Any) -> Any:
    return create_agent(
        ScriptedChatModel(),
        tools,
        system_prompt=INSTRUCTIONS[name],
        middleware=[handoffs],  # +
        name=name,
    )


def transfer_to(name: str) -> BaseTool:
    @tool(f"transfer_to_{name}", description=f"Transfer the passenger to {name}.")
    def transfer(runtime: ToolRuntime) -> Command[str]:
        done = ToolMessage(f"Transferred to {name}.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done], "active_agent": name}
        return Command(goto=name, update=update, graph=Command.PARENT)

    return transfer


editor = agent("editor")


@tool("editor")
async def shorten(text: str) -> str:
    """Shorten a text."""
    result = await editor.ainvoke({"messages": [HumanMessage(text)]})
    return str(result["messages"][-1].text)


def build(policy_tools: list[BaseTool]) -> StateGraph[State]:
    builder, back = StateGraph(State), transfer_to("triage")
    builder.add_node("triage", agent("triage", transfer_to("seats"), transfer_to("faq")))
    builder.add_node("seats", agent("seats", find_booking, change_seat, back))
    builder.add_node("faq", agent("faq", *policy_tools, shorten, back))
    builder.add_conditional_edges(START, lambda state: state.get("active_agent", "triage"))
    return builder


async def answer(graph: Any, conversation: str, message: str) -> None:
    config = RunnableConfig(configurable={"thread_id": conversation})
    given = {"messages": [HumanMessage(message)]}
    async for _, (chunk, about) in graph.astream(
        given, config, stream_mode="messages", subgraphs=True
    ):
        if isinstance(chunk, AIMessageChunk) and about["lc_agent_name"] != "editor":
            print(chunk.text, end="", flush=True)
    print(f" ({(await graph.aget_state(config)).values['messages'][-1].name})")


async def main(conversation: str, *messages: str) -> None:
    async with (
        MCPAdapter(Path("policy_server.py")) as policies,
        AsyncSqliteSaver.from_conn_string("langgraph.db") as saver,
    ):
        graph = build(await policies.list_tools()).compile(checkpointer=saver)
        for message in messages:
            async with handoffs.turn(conversation):  # +
                await answer(graph, conversation, message)


asyncio.run(main(*sys.argv[1:]))
