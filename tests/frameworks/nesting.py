"""Each way in which a tool named `ask` can run the agent `clerk`, which has `tools`."""

# ruff: noqa: A002 - the OpenAI SDK names an agent tool's argument `input`

import asyncio
from concurrent.futures import ThreadPoolExecutor


async def answer_of(kit, agent, request):
    match type(kit).__name__:
        case "OpenAI":
            from agents import RunConfig, Runner

            config = RunConfig(tracing_disabled=True)
            return (await Runner.run(agent, request, run_config=config)).final_output
        case "Adk":
            from google.adk.runners import InMemoryRunner

            events = await InMemoryRunner(agent).run_debug(request, quiet=True)
            return events[-1].content.parts[-1].text
    return (await agent.ainvoke({"messages": [request]}))["messages"][-1].text


def own_run(kit, tools, name="clerk"):
    clerk = kit.agent(name, tools)

    async def ask(input: str) -> str:
        """Ask the clerk."""
        return await answer_of(kit, clerk, input)

    return ask


def own_thread(kit, tools):
    clerk = kit.agent("clerk", tools)

    async def ask(input: str) -> str:
        """Ask the clerk."""
        with ThreadPoolExecutor() as pool:
            return await asyncio.wrap_future(pool.submit(asyncio.run, answer_of(kit, clerk, input)))

    return ask


def as_tool(kit, tools, name="clerk"):
    match type(kit).__name__:
        case "OpenAI":
            from agents import RunConfig

            config = RunConfig(tracing_disabled=True)
            return kit.agent(name, tools).as_tool("ask", "Ask.", run_config=config)
        case "Adk":
            from google.adk.tools.agent_tool import AgentTool

            return _named_ask(AgentTool(kit.agent(name, tools), include_plugins=False))
    clerk = kit.agent(name, tools)

    def ask(input: str) -> str:
        """Ask the clerk, as LangChain's guide to sub-agents does."""
        return clerk.invoke({"messages": [input]})["messages"][-1].text

    return ask


def two_deep(kit, tools):
    return own_run(kit, [as_tool(kit, tools)], "desk")


def workflow_agent(kit, tools):
    from google.adk.agents import SequentialAgent
    from google.adk.tools.agent_tool import AgentTool

    return _named_ask(AgentTool(SequentialAgent(name="s", sub_agents=[kit.agent("clerk", tools)])))


def tool_node(kit, tools):
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    compiled = graph.add_edge(START, "tools").compile()

    async def ask(input: str) -> str:
        """Ask the clerk."""
        shown = []
        while not isinstance(turn := kit.next_turn("clerk", shown), str):
            calls = [{"id": id_, "name": name, "args": given} for id_, name, given in turn]
            shown += (await compiled.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}))[
                "messages"
            ]
        return turn

    return ask


def _named_ask(tool):
    from pydantic import create_model

    first = next(iter(tool.agent.sub_agents), tool.agent)
    tool.name, first.input_schema = "ask", create_model("Ask", input=str)
    return tool
