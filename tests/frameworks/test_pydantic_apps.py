"""What an app in Pydantic AI keeps, and what it is refused."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

from handoff_workbench.client import InvalidInput

from .apps import PydanticAi
from .conftest import route
from .scripts import ask, pay, states

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["pydantic"])]


def signed(state):
    from handoff_workbench.integrations.pydantic_ai import SignedHandoffs

    return SignedHandoffs(state.file, **PydanticAi(state).options)


@pytest.mark.parametrize("method", ["run", "run_sync", "run_stream", "run_stream_events", "iter"])
async def test_a_run_is_a_turn_by_itself(stage, app, method):
    it = app(route(to="eve"), triage=[ask("eve"), "Done"], eve=[pay(51), pay(5), "Paid"])
    start = getattr(PydanticAi(it).agent("triage", signed(it)), method)

    def in_a_thread():
        try:
            return start("Refund me", conversation_id="ticket-9").output
        finally:
            asyncio.get_event_loop().close()  # Pydantic AI leaves it open

    if method == "run":
        output = (await start("Refund me", conversation_id="ticket-9")).output
    elif method == "run_sync":
        output = await asyncio.to_thread(in_a_thread)
    else:
        async with start("Refund me", conversation_id="ticket-9") as run:
            if method == "run_stream":
                output = await run.get_output()
            else:
                last = [each async for each in run][-1]
                output = (run if method == "iter" else last).result.output
    (handoff,) = await stage.handoffs()
    assert (output, it.ran) == ("Done", [("pay", 5)])
    assert (handoff.state, handoff.packet.work) == ("verified", "ticket-9")


async def test_a_run_that_outlives_its_turn_stops(stage, app):
    it = app(triage=[pay(500), "Paid"])
    handoffs = signed(it)
    async with AsyncExitStack() as stack:
        async with handoffs.turn("ticket-9"):
            triage = PydanticAi(it).agent("triage", handoffs)
            run = await stack.enter_async_context(triage.iter("Refund me"))
            calling = await run.next(await run.next(run.next_node))
        with pytest.raises(InvalidInput, match="outside a turn"):
            await run.next(calling)
    assert (len(it.seen["triage"]), it.ran) == (1, [])


async def test_an_output_function_that_runs_an_agent_hands_off_to_it(stage, app):
    from pydantic_ai import RunContext, ToolOutput

    async def hand_over(context: RunContext[str], query: str) -> str:
        return f"{context.deps}: {(await eve.run(query)).output}"

    calls = [("hand_over", {"query": "Refund Bo"})]
    it = app(route(to="eve"), triage=[calls], eve=[pay(51), pay(5), "Paid"])
    eve, triage = map(PydanticAi(it).agent, ("eve", "triage"), [signed(it)] * 2)
    output = ToolOutput(hand_over, name="hand_over")
    assert (await triage.run("Refund me", output_type=output, deps="Bo")).output == "Bo: Paid"
    assert (it.ran, await states(stage)) == ([("pay", 5)], [("eve", "verified")])


async def test_a_receiver_goes_on_after_the_apps_own_approval(stage, app):
    from pydantic_ai import DeferredToolRequests, DeferredToolResults, FunctionToolset

    async def refund(to: str, dollars: int) -> str:
        it.ran.append(dollars)
        return "refunded"

    it = app(reviewer=[pay(5, "refund"), "Paid"])
    it.file["tools"]["refund"] = it.file["tools"]["pay"]
    reviewer = PydanticAi(it).agent("reviewer", signed(it), nested=True)
    toolsets = [FunctionToolset([refund], requires_approval=True)]
    run = partial(reviewer.run, toolsets=toolsets, output_type=[str, DeferredToolRequests])
    first = await run("Refund me")
    assert (it.ran, await states(stage)) == ([], [("reviewer", "paused")])
    (call,) = first.output.approvals
    approved = DeferredToolResults(approvals={call.tool_call_id: True})
    second = await run(message_history=first.all_messages(), deferred_tool_results=approved)
    assert (second.output, it.ran, await states(stage)) == ("Paid", [5], [("reviewer", "verified")])


async def test_a_receiver_with_a_providers_tool_is_refused_before_any_agent_runs(app):
    from pydantic_ai import Agent, WebSearchTool
    from pydantic_ai.capabilities import NativeTool

    it = app(triage=["Hello"])
    handoffs = signed(it)
    reviewer = Agent("test", name="reviewer", capabilities=[handoffs, NativeTool(WebSearchTool())])
    with pytest.raises(InvalidInput, match=f"{reviewer.name} has web_search"):
        await PydanticAi(it).agent("triage", handoffs).run("Hello")
    assert it.seen == {}
