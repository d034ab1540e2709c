"""`Team` for LangGraph."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain.agents import AgentState
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from ...client import Client, InvalidInput
from ...client._local.files import AnyPath
from ..teams import BaseTeam
from ..teams.batches import KEY
from ..teams.runs import required_run
from ..teams.team import OnText, Stored, pause_error
from ..teams.turns import Turn
from .messages import entries_of, named_receiver
from .middleware import LangChainHandoffs

Graph = CompiledStateGraph[Any, Any, Any, Any]


class Team(BaseTeam[Graph]):
    """Runs LangGraph agents, and turns each transfer between them into a signed handoff.

    Each agent needs the `Handoffs` middleware. The user talks to the first, whose checkpointer
    stores each conversation as a thread. `file` is the team file, as a path or a mapping. `connect`
    returns a new client for a given name. `context` and `config` go to `ainvoke`, for every agent.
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
            if "Handoffs.before_agent" not in agent.nodes:
                raise InvalidInput(f"Create the agent {agent.name} with middleware=[Handoffs()].")
        named = {agent.get_name(): agent for agent in agents}
        super().__init__(LangChainHandoffs(file, connect=connect), named)
        self._context, self._config = context, config or {}
        first = self._agents[self._first]
        graph = self._conversation() if any(it.until for it in self._file.handoffs) else first
        self._graph = graph.copy({"checkpointer": first.checkpointer or InMemorySaver()})

    async def _stored(self, conversation: str) -> Stored:
        state = await self._graph.aget_state(self._thread(conversation))
        entries = entries_of(state.values.get("messages", []), named_receiver)
        return Stored(entries, any(_is_ours(it.value) for it in state.interrupts), bool(state.next))

    async def _run(self, turn: Turn, message: str | None, on_text: OnText) -> Any:
        return await self._run_once(self._graph, turn.conversation, message, on_text)

    def _converse(self, name: str) -> Callable[[str], Awaitable[Any]]:
        graph = self._agents[name].copy({"checkpointer": InMemorySaver()})
        graph = graph.with_config(metadata={KEY: "within a call"})
        return lambda message: self._run_once(graph, name, message, None)

    async def _run_once(
        self, graph: Graph, thread: str, message: str | None, on_text: OnText
    ) -> Any:
        given = None if message is None else {"messages": [HumanMessage(message)]}
        config, options = self._thread(thread), {"context": self._context}
        if on_text is None:
            state = await graph.ainvoke(given, config, **options)
        else:
            modes: Any = ["messages", "values"]
            parts: Any = graph.astream(given, config, stream_mode=modes, subgraphs=True, **options)
            async for place, mode, part in parts:
                if mode == "values":
                    state = state if place else part
                elif _is_for_the_user(*part) and part[0].text:
                    on_text(str(part[0].text))
        if not all(_is_ours(each.value) for each in state.get("__interrupt__", ())):
            raise pause_error()
        return state.get("structured_response") or entries_of(state["messages"][-1:])[0].text

    def _thread(self, name: str) -> RunnableConfig:
        config = self._config.copy()
        config["configurable"] = config.get("configurable", {}) | {"thread_id": name}
        return config

    def _conversation(self) -> Graph:
        """Return a graph of the agents that can have the conversation, which runs its holder."""
        lasting = (route.receiver for route in self._file.handoffs if route.until)
        graph = StateGraph(AgentState)
        graph.add_conditional_edges(START, lambda _: required_run().active.name)
        for name in dict.fromkeys([self._first, *lasting]):
            graph.add_node(name, self._agents[name].copy({"checkpointer": None}))
            graph.add_conditional_edges(name, _next_agent)
        return graph.compile()


def _next_agent(state: Any) -> str:
    run = required_run()
    has_passed = run.batches and run.batches[-1].holder is not run.active
    return run.active.name if has_passed and state["messages"][-1].type == "tool" else END


def _is_ours(interruption: object) -> bool:
    return isinstance(interruption, dict) and KEY in interruption


def _is_for_the_user(message: object, metadata: Mapping[str, Any]) -> bool:
    """Return whether a streamed message is for the user, and not from within a tool."""
    is_nested = "tools:" in metadata.get("langgraph_checkpoint_ns", "") or metadata.get(KEY)
    return (
        isinstance(message, AIMessage) and metadata["langgraph_node"] == "model" and not is_nested
    )
