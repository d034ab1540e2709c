"""What an app in the OpenAI Agents SDK keeps, and what it is refused."""

import asyncio
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from handoff_workbench.client import HandoffError, InvalidInput

from .apps import CONVERSATION, OpenAI
from .conftest import PAY, route
from .kits import PRIVATE
from .scripts import ALLOW, ASK_ABOVE_TEN, CUSTOMER, LASTING, TO_EVE, TO_REVIEWER, pay, states

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["openai"])]


def agents_of(state):
    app = OpenAI(state)
    triage, reviewer = app.agent("triage", nested=True), app.agent("reviewer", nested=True)
    triage.handoffs, reviewer.handoffs = [reviewer], [triage]
    return triage, reviewer


def signed(state, agent):
    from handoff_workbench.integrations.openai_agents import SignedHandoffs

    return SignedHandoffs(state.file | {"tools": {"pay": PAY}}, agent, **OpenAI(state).options)


async def test_sync_code_runs_a_turn(stage, app):
    from agents import Runner

    it = app(triage=[TO_REVIEWER], reviewer=[pay(51), pay(5), "Paid"])
    triage, _ = agents_of(it)

    def main():
        try:
            with signed(it, triage).turn(CONVERSATION):
                return Runner.run_sync(triage, "Refund me").final_output
        finally:
            asyncio.get_event_loop().close()  # the SDK leaves it open

    assert await asyncio.to_thread(main) == "Paid"
    assert (it.ran, await states(stage)) == ([("pay", 5)], [("reviewer", "verified")])


async def test_the_context_reaches_tools_and_on_handoff_and_a_guardrail_stops_the_run(stage, app):
    from agents import (
        GuardrailFunctionOutput,
        OutputGuardrailTripwireTriggered,
        RunContextWrapper,
        Runner,
        function_tool,
        handoff,
        output_guardrail,
    )

    @function_tool(name_override="pay")
    def noted(context: RunContextWrapper[list], to: str, dollars: int) -> str:
        context.context.append(dollars)
        return "paid"

    @output_guardrail
    def is_polite(_context, _agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered=output == "Go away")

    it, context = app(triage=[TO_REVIEWER], reviewer=[pay(5), "Go away"]), []
    triage, reviewer = agents_of(it)
    reviewer.tools, reviewer.output_guardrails = [noted], [is_polite]
    triage.handoffs = [handoff(reviewer, on_handoff=lambda it: it.context.append("handed"))]
    async with signed(it, triage).turn(CONVERSATION):
        with pytest.raises(OutputGuardrailTripwireTriggered):
            await Runner.run(triage, "Refund me", context=context)
    assert (context, await states(stage)) == (["handed", 5], [("reviewer", "failed")])


@pytest.mark.parametrize("how", ["the handoff's filter", "the run's filter", "nesting"])
async def test_a_rewritten_history_shows_the_receiver_no_more_than_is_shared(stage, app, how):
    from agents import RunConfig, Runner, SQLiteSession, handoff
    from agents.extensions.handoff_filters import remove_all_tools

    it = app(
        route(**LASTING),
        triage=[CUSTOMER, TO_REVIEWER],
        reviewer=[pay(5), "Which order?", "Noted"],
    )
    triage, reviewer = agents_of(it)
    if how == "the handoff's filter":
        triage.handoffs = [handoff(reviewer, input_filter=remove_all_tools)]
    handoffs, session = signed(it, triage), SQLiteSession(CONVERSATION)
    config = RunConfig(
        handoff_input_filter=remove_all_tools if how == "the run's filter" else None,
        nest_handoff_history=how == "nesting",
    )
    for agent, message in ((triage, "Refund me"), (reviewer, "Order 1042")):
        async with handoffs.turn(CONVERSATION):
            await Runner.run(agent, message, session=session, run_config=config)
    session.close()
    assert "paid 5" in it.seen["reviewer"][1]
    expected = ("Refund me", "paid 5", "Which order?", "Order 1042")
    assert all(text in it.seen["reviewer"][2] for text in expected)
    assert PRIVATE not in str(it.seen["reviewer"])
    assert await (await stage.handoffs())[0].messages() == [{"text": "Order 1042"}]


async def test_the_brief_does_not_undo_the_apps_own_redaction(stage, app):
    from agents import RunConfig, Runner

    it = app(triage=[TO_REVIEWER], reviewer=["Done"])
    triage, _ = agents_of(it)
    config = RunConfig(handoff_input_filter=lambda data: data.clone(input_history="My card broke"))
    async with signed(it, triage).turn(CONVERSATION):
        await Runner.run(triage, "My card, gold no. 17, broke", run_config=config)
    assert "My [withheld] broke" in it.seen["reviewer"][0]
    assert "gold" not in it.seen["reviewer"][0]


@pytest.mark.parametrize("who", ["triage", "reviewer"])
@pytest.mark.parametrize("left_at", ["response.created", "response.completed"])
async def test_a_run_whose_stream_is_left_stops_with_its_turn(stage, app, who, left_at):
    from agents import AgentHooks, Runner

    has_left = asyncio.Event()

    class Slow(AgentHooks):
        async def on_tool_start(self, *_):
            await has_left.wait()

    it = app(triage=[pay(500) if who == "triage" else TO_REVIEWER], reviewer=[pay(500)])
    triage, reviewer = agents_of(it)
    triage.hooks = reviewer.hooks = Slow()
    async with signed(it, triage).turn(CONVERSATION):
        result = Runner.run_streamed(triage, "Refund me")
        events = result.stream_events()
        async for event in events:
            if who in it.seen and getattr(getattr(event, "data", None), "type", "") == left_at:
                break
    has_left.set()
    with pytest.raises(HandoffError, match=r"outside a turn|guard .* is closed"):
        [each async for each in events]
    assert it.ran == []
    assert {state for _, state in await states(stage)} <= {"failed", "paused"}


async def test_an_agent_in_a_guardrail_can_check_the_answer_at_the_end_of_a_chain(stage, app):
    from agents import GuardrailFunctionOutput, Runner, output_guardrail

    @output_guardrail
    async def is_polite(_context, _agent, output):
        verdict = await Runner.run(OpenAI(it).agent("clerk", nested=True), output)
        return GuardrailFunctionOutput(None, tripwire_triggered=verdict.final_output != "Fine")

    routes = route(depth=1), route("reviewer", "eve", 10)
    it = app(*routes, triage=[TO_REVIEWER], reviewer=[TO_EVE], eve=["Hello"], clerk=["Fine"])
    (triage, reviewer), eve = agents_of(it), OpenAI(it).agent("eve", nested=True)
    reviewer.handoffs, eve.output_guardrails = [eve], [is_polite]
    async with signed(it, triage).turn(CONVERSATION):
        assert (await Runner.run(triage, "Hello")).final_output == "Hello"
    assert await states(stage) == [("reviewer", "verified"), ("eve", "verified")]


@pytest.mark.parametrize("tool", ["pay", "tip"])
async def test_the_first_agents_calls_repeat_only_within_a_conversation(app, tool):
    from agents import Runner

    it = app(triage=[pay(5, tool), "Done"] * 3)
    triage, _ = agents_of(it)
    for conversation in ("bo", "cy", "bo"):
        async with signed(it, triage).turn(conversation):
            await Runner.run(triage, "Refund me")
    assert it.ran == [(tool, 5)] * 2
    assert ["done already" in each for each in it.seen["triage"][1::2]] == [False, False, True]


async def test_a_run_has_the_same_spans_with_and_without_signed_handoffs(stage, app):
    from agents import Runner
    from agents.tracing import TracingProcessor, get_trace_provider, set_trace_provider
    from agents.tracing.provider import DefaultTraceProvider

    async def spans_of(is_signed):
        processor, provider = Mock(TracingProcessor), DefaultTraceProvider()
        provider.set_processors([processor])  # the only one, so nothing is exported
        provider.set_disabled(False)
        set_trace_provider(provider)
        it = app(triage=[TO_REVIEWER], reviewer=[pay(5), "Paid"])
        triage, _ = agents_of(it)
        async with signed(it, triage).turn(CONVERSATION) if is_signed else nullcontext():
            await Runner.run(triage, "Refund me")
        ended = (each.args[0].span_data for each in processor.on_span_end.call_args_list)
        return [(it.type, getattr(it, "name", None), getattr(it, "tools", None)) for it in ended]

    stage.live.stack.callback(set_trace_provider, get_trace_provider())
    bare = await spans_of(is_signed=False)
    assert {"agent", "handoff", "function"} <= {kind for kind, *_ in bare}
    expected = [(kind, name, tools and [*tools, "await_approval"]) for kind, name, tools in bare]
    assert await spans_of(is_signed=True) == expected


async def test_a_receiver_goes_on_after_the_apps_own_approval(stage, app):
    from agents import Runner, RunState

    it = app(triage=[TO_REVIEWER], reviewer=[pay(5), "Paid"])
    triage, reviewer = agents_of(it)
    next(each for each in reviewer.tools if each.name == "pay").needs_approval = True
    handoffs = signed(it, triage)
    async with handoffs.turn(CONVERSATION) as turn:
        result = await Runner.run(triage, "Refund me")
    assert (turn.paused, it.ran, await states(stage)) == (None, [], [("reviewer", "paused")])
    async with handoffs.turn(CONVERSATION):
        state = await RunState.from_string(triage, result.to_state().to_string())
        state.approve(*state.get_interruptions())
        assert (await Runner.run(triage, state)).final_output == "Paid"
    assert (it.ran, await states(stage)) == ([("pay", 5)], [("reviewer", "verified")])
    assert "paid 5" in it.seen["reviewer"][-1]


async def test_what_cannot_be_checked_is_refused_before_a_model_is_asked(stage, app):
    from agents import Runner, WebSearchTool

    it = app(triage=[TO_REVIEWER])
    triage, reviewer = agents_of(it)
    handoffs = signed(it, triage)
    with pytest.raises(InvalidInput, match="outside a turn"):
        await Runner.run(reviewer, "Refund me")
    with pytest.raises(InvalidInput, match="previous_response_id, the provider keeps"):
        async with handoffs.turn(CONVERSATION):
            await Runner.run(triage, "Refund me", previous_response_id="resp_1")
    with pytest.raises(InvalidInput, match=r'has reviewr, but no agent .* Is "Reviewer" meant'):
        signed(app(route(to="reviewr")), triage)
    reviewer.tools.append(WebSearchTool())
    with pytest.raises(InvalidInput, match="Reviewer has web_search"):
        signed(it, triage)
    assert (it.seen, await stage.handoffs()) == ({}, [])


async def test_a_receiver_that_starts_anew_each_turn_is_logged_with_the_remedy(stage, app, caplog):
    from agents import Runner

    it = app(triage=[TO_REVIEWER], reviewer=["Which order?", "About what?"])
    triage, reviewer = agents_of(it)
    reviewer.handoffs, handoffs = [], signed(it, triage)
    async with handoffs.turn(CONVERSATION):
        history = (await Runner.run(triage, "Refund me")).to_input_list()
    async with handoffs.turn(CONVERSATION):
        await Runner.run(reviewer, [*history, {"role": "user", "content": "1042"}])
    assert await states(stage) == [("reviewer", "verified")] * 2
    assert "give its route `until: handed_back`" in caplog.text


async def test_ending_a_conversation_completes_its_handoff(stage, app):
    from agents import Runner

    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=["Which order?"])
    triage, _ = agents_of(it)
    async with signed(it, triage).turn(CONVERSATION):
        await Runner.run(triage, "Refund me")
    assert await states(stage) == [("reviewer", "paused")]
    await signed(it, triage).end(CONVERSATION)
    assert await states(stage) == [("reviewer", "verified")]


async def test_ending_a_conversation_cancels_a_handoff_whose_action_waits(stage, app):
    from agents import Runner

    await stage.live.tenant.set_policy(handoffs=ALLOW, actions=ASK_ABOVE_TEN)
    it = app(route(**LASTING), wait=0, triage=[TO_REVIEWER], reviewer=[pay(20)])
    triage, _ = agents_of(it)
    async with signed(it, triage).turn(CONVERSATION):
        await Runner.run(triage, "Refund me")
    await signed(it, triage).end(CONVERSATION)
    assert await states(stage) == [("reviewer", "cancelled")]
