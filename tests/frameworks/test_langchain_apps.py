"""What an app in LangChain and LangGraph keeps, and what it is refused."""

import asyncio
from contextlib import nullcontext

import pytest

from handoff_workbench.client import InvalidInput

from .apps import CONVERSATION, LangGraph, take_turn
from .conftest import route
from .kits import PRIVATE
from .scripts import CUSTOMER, LASTING, TO_REVIEWER, decide, pay, states

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["langgraph"])]

THREAD = {"configurable": {"thread_id": CONVERSATION}}


def pipeline(state, tools=None, middleware=lambda ours: [ours]):
    """Return the middleware, and a graph whose edge leads from triage to the reviewer."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    from handoff_workbench.integrations.langgraph import SignedHandoffs

    def customer(name: str) -> str:
        """Find a customer."""
        return PRIVATE

    def pay(to: str, dollars: int) -> str:
        """Pay someone."""
        state.ran.append(dollars)
        return "paid"

    app, builder = LangGraph(state), StateGraph(MessagesState)
    handoffs = SignedHandoffs(state.file, **app.options)
    triage = create_agent(app.model("triage"), [customer], name="triage", middleware=[handoffs])
    reviewer = create_agent(
        app.model("reviewer"), tools or [pay], name="reviewer", middleware=middleware(handoffs)
    )
    builder.add_sequence([("triage", triage), ("reviewer", reviewer)]).add_edge(START, "triage")
    return handoffs, builder.compile(InMemorySaver())


async def test_sync_code_runs_a_turn_in_which_an_edge_starts_the_receiver(stage, app):
    it = app(triage=[CUSTOMER, "Found"], reviewer=[pay(51), pay(5), "Paid"])
    handoffs, graph = pipeline(it)

    def main():
        with handoffs.turn(CONVERSATION):
            return graph.invoke({"messages": ["Refund me"]}, THREAD)["messages"][-1].text

    assert await asyncio.to_thread(main) == "Paid"
    assert (it.ran, PRIVATE in str(it.seen["reviewer"])) == ([5], False)
    assert await states(stage) == [("reviewer", "verified")]


async def test_a_receiver_goes_on_after_the_apps_own_review_and_the_edit_is_checked(stage, app):
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import Command

    it = app(triage=["Found"], reviewer=[pay(5), pay(6), "Paid"])
    review = HumanInTheLoopMiddleware({"pay": True})
    handoffs, graph = pipeline(it, middleware=lambda ours: [ours, review])
    edited = {"name": "pay", "args": {"to": "bo@acme.example", "dollars": 51}}
    decisions = ({"type": "edit", "edited_action": edited}, {"type": "approve"})
    given = {"messages": ["Refund me"]}
    for decision in decisions:
        async with handoffs.turn(CONVERSATION) as turn:
            assert "__interrupt__" in await graph.ainvoke(given, THREAD)
        assert (turn.paused, it.ran, await states(stage)) == (None, [], [("reviewer", "paused")])
        given = Command(resume={"decisions": [decision]})
    async with handoffs.turn(CONVERSATION):
        assert (await graph.ainvoke(given, THREAD))["messages"][-1].text == "Paid"
    assert (it.ran, await states(stage)) == ([6], [("reviewer", "verified")])


async def test_a_bound_tool_that_interrupts_runs_when_it_is_resumed(stage, app):
    from langchain.tools import tool
    from langgraph.types import Command, interrupt

    @tool("pay")
    def confirmed(to: str, dollars: int) -> str:
        """Pay someone."""
        it.ran.append((interrupt("Pay?"), dollars))
        return "paid"

    it = app(triage=["Found"], reviewer=[pay(5), "Paid"])
    handoffs, graph = pipeline(it, [confirmed])
    for given in ({"messages": ["Refund me"]}, Command(resume="yes")):
        async with handoffs.turn(CONVERSATION):
            await graph.ainvoke(given, THREAD)
    assert (it.ran, await stage.outcomes()) == ([("yes", 5)], ["not_done", "done"])
    assert await states(stage) == [("reviewer", "verified")]


@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_a_tool_whose_command_transfers_runs_once_across_a_pause(stage, app, verb):
    from langchain.tools import ToolRuntime, tool
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    @tool
    def escalate(runtime: ToolRuntime) -> Command:
        """Open a ticket, and escalate."""
        it.ran.append("ticket")
        done = ToolMessage("Escalated", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(goto="reviewer", graph=Command.PARENT, update=update)

    await stage.needs_approval()
    it = app(wait=0, triage=[[("escalate", {})]], reviewer=["Done"])
    shop = LangGraph(it)
    shop.tools.append(escalate)
    assert await shop.turn("Refund me", None) is None
    await decide(stage, it.paused, verb, *["No"] * (verb == "deny"))
    (answer,) = await asyncio.gather(shop.turn(None, None), return_exceptions=True)
    assert ("Done" if verb == "approve" else "Not done by reviewer") in str(answer)
    assert (it.ran, len(await stage.handoffs())) == (["ticket"], 1)


async def test_the_brief_does_not_undo_a_receivers_own_redaction(app, monkeypatch):
    import langchain.agents
    from langchain.agents.middleware import PIIMiddleware

    def with_redaction(*args, name, middleware, **more):
        own = [PIIMiddleware("email")] * (name == "reviewer")
        return create_agent(*args, name=name, middleware=[*middleware, *own], **more)

    create_agent = langchain.agents.create_agent
    monkeypatch.setattr(langchain.agents, "create_agent", with_redaction)
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=["Which order?", "Done"])
    for message in ("Write to cy@home.example today", "1042"):
        await take_turn(it, message)
    assert all("Write to [withheld] today" in each for each in it.seen["reviewer"])
    assert "cy@home" not in str(it.seen["reviewer"])


@pytest.mark.parametrize(
    "adds", [[], [{"type": "web_search"}]], ids=["asks twice", "adds a search"]
)
async def test_middleware_after_ours_is_metered_and_checked(stage, app, adds):
    from langchain.agents.middleware import wrap_model_call

    @wrap_model_call
    async def twice(request, handler):
        await handler(request.override(tools=[*request.tools, *adds]))
        return await handler(request)

    counted = route()
    counted["authority"]["budget"] = {"money": "50 USD", "tokens": 5000}
    it = app(counted, usage=(1000, 0), triage=["Found"], reviewer=["A draft", "Done"])
    handoffs, graph = pipeline(it, middleware=lambda ours: [ours, twice])
    with pytest.raises(InvalidInput, match="has web_search") if adds else nullcontext():
        async with handoffs.turn(CONVERSATION):
            await graph.ainvoke({"messages": ["Refund me"]}, THREAD)
    (handoff,) = await stage.handoffs()
    assert (await stage.live.tenant.balance(handoff, "tokens")).get("spent", 0) == 2000 * (not adds)


async def test_the_context_of_a_run_reaches_a_receivers_tool(stage, app):
    from langchain.tools import ToolRuntime, tool

    @tool("pay")
    def noted(to: str, dollars: int, runtime: ToolRuntime[list]) -> str:
        """Pay someone."""
        runtime.context.append(dollars)
        return "paid"

    it, context = app(triage=["Found"], reviewer=[pay(5), "Paid"]), ["Bo"]
    handoffs, graph = pipeline(it, [noted])
    async with handoffs.turn(CONVERSATION):
        await graph.ainvoke({"messages": ["Refund me"]}, THREAD, context=context)
    assert (context, await stage.outcomes()) == (["Bo", 5], ["done"])


@pytest.mark.parametrize(
    ("built", "why"),
    [
        ({"tools": [{"type": "web_search"}]}, "reviewer has web_search"),
        ({"middleware": lambda _: []}, "has no middleware"),
    ],
)
async def test_a_receiver_that_cannot_be_checked_is_refused_before_it_runs(app, built, why):
    it = app(triage=["Found"])
    handoffs, graph = pipeline(it, **built)
    with pytest.raises(InvalidInput, match="outside a turn"):
        await graph.ainvoke({"messages": ["Refund me"]}, THREAD)
    with pytest.raises(InvalidInput, match=why):
        async with handoffs.turn(CONVERSATION):
            await graph.ainvoke({"messages": ["Refund me"]}, THREAD)
    assert it.seen.keys() == {"triage"}
