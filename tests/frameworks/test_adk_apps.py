"""What an app in Google ADK keeps, and what it is refused."""

import asyncio

import pytest

from handoff_workbench.client import InvalidInput

from ..live import eventually
from .apps import CONVERSATION, Adk
from .conftest import PAY, route
from .kits import PRIVATE
from .scripts import CUSTOMER, LASTING, TO_REVIEWER, decide, pay, states

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["adk"])]


def agent(state, name, **more):
    return Adk(state).agent(name, nested=True, **more)


def runner_of(state, root):
    from google.adk.apps import App
    from google.adk.runners import InMemoryRunner

    from handoff_workbench.integrations.google_adk import SignedHandoffs

    plugin = SignedHandoffs(state.file | {"tools": {"pay": PAY}}, root, **Adk(state).options)
    runner = InMemoryRunner(app=App(name="shop", root_agent=root, plugins=[plugin]))
    runner.auto_create_session = True
    return runner


def events_of(runner, message, session=CONVERSATION):
    from google.genai.types import UserContent

    return runner.run_async(user_id="bo", session_id=session, new_message=UserContent(message))


async def say(runner, message):
    """Return the last text, or the confirmations that wake the run."""
    from google.genai.types import FunctionResponse, Part

    events = [each async for each in events_of(runner, message)]
    calls = (call for each in events for call in each.get_function_calls())
    yes = {"name": "adk_request_confirmation", "response": {"confirmed": True}}
    asked = [FunctionResponse(id=it.id, **yes) for it in calls if it.name == yes["name"]]
    last = events[-1]
    return [Part(function_response=it) for it in asked] or (
        last.error_message or last.content.parts[0].text
    )


async def test_a_tool_of_the_apps_transfers_once_that_is_approved(stage, app):
    async def escalate(tool_context) -> str:
        """Escalate."""
        it.ran.append("escalate")
        tool_context.actions.transfer_to_agent = "reviewer"
        return "escalated"

    await stage.needs_approval()
    it = app(wait=0, triage=[CUSTOMER, [("escalate", {})]], reviewer=["Fixed"])
    root = agent(it, "triage", sub_agents=[agent(it, "reviewer")])
    root.tools.append(escalate)
    runner = runner_of(it, root)
    wake = await say(runner, "My kettle is broken")
    assert "reviewer" not in it.seen
    await decide(stage, (await stage.handoffs())[0].id)
    assert await say(runner, wake) == "Fixed"
    assert (it.ran[1:], PRIVATE in it.seen["reviewer"][0]) == (["escalate"], False)
    assert await states(stage) == [("reviewer", "verified")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_each_step_of_a_workflow_agent_gets_its_own_handoff(stage, app):
    from google.adk.agents import SequentialAgent

    it = app(
        route(),
        route(to="eve", money=10),
        triage=[CUSTOMER, "Found"],
        reviewer=[pay(30), "Paid"],
        eve=[pay(31), "Could not"],
    )
    steps = [agent(it, name) for name in ("triage", "reviewer", "eve")]
    runner = runner_of(it, SequentialAgent(name="pipeline", sub_agents=steps))
    assert await say(runner, "Refund me") == "Could not"
    assert it.ran[1:] == [("pay", 30)]
    assert PRIVATE not in str([it.seen["reviewer"], it.seen["eve"]])
    assert await states(stage) == [("reviewer", "verified"), ("eve", "verified")]


async def test_a_single_turn_agent_is_a_delegation(stage, app):
    calls = [("reviewer", {"request": "Refund Bo"})]
    it = app(triage=[CUSTOMER, calls, "Done"], reviewer=[pay(51), pay(5), "Paid"])
    root = agent(it, "triage", sub_agents=[agent(it, "reviewer", mode="single_turn")])
    assert await say(runner_of(it, root), "My kettle is broken") == "Done"
    (handoff,) = await stage.handoffs()
    assert (handoff.packet.mode, handoff.state) == ("delegation", "verified")
    assert (it.ran[1:], PRIVATE in str(it.seen["reviewer"])) == ([("pay", 5)], False)
    assert "Refund Bo" in it.seen["reviewer"][0]


async def test_an_app_may_stop_reading_at_the_final_response(stage, app):
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=["Which order?", "Noted"])
    runner = runner_of(it, agent(it, "triage", sub_agents=[agent(it, "reviewer")]))
    for message in ("Refund me", "Order 1042"):
        async for event in events_of(runner, message):
            if event.is_final_response():
                break
    assert event.content.parts[0].text == "Noted"
    (handoff,) = await stage.handoffs()
    assert await handoff.messages() == [{"text": "Order 1042"}]


@pytest.mark.parametrize("start", [lambda it: it, asyncio.create_task], ids=["inline", "task"])
async def test_a_run_stays_checked_when_the_app_starts_another_while_reading_it(stage, app, start):
    async def make_a_title():
        return [each async for each in events_of(runner, "Make a title", "other")]

    steps = iter([CUSTOMER, TO_REVIEWER])
    it = app(
        triage=lambda shown: "A title" if "title" in shown else next(steps),
        reviewer=[pay(51), "Could not"],
    )
    runner, title = runner_of(it, agent(it, "triage", sub_agents=[agent(it, "reviewer")])), None
    async for _ in events_of(runner, "Refund me"):
        title = title or await start(make_a_title())
    assert (it.ran[1:], PRIVATE in it.seen["reviewer"][0]) == ([], False)
    assert await states(stage) == [("reviewer", "verified")]


async def test_a_run_that_is_left_at_its_answer_ends_although_its_task_goes_on(stage, app):
    async def are_verified():
        return await states(stage) == [("reviewer", "verified")] * 2

    it = app(triage=[TO_REVIEWER] * 2, reviewer=["Fixed"] * 2)
    runner = runner_of(it, agent(it, "triage", sub_agents=[agent(it, "reviewer")]))
    for session in ("one", "two"):
        async for event in events_of(runner, "Refund me", session):
            if event.is_final_response():
                break
    assert await eventually(are_verified)


async def test_a_conversation_is_ended_by_its_session(stage, app):
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=["Which order?"])
    runner = runner_of(it, agent(it, "triage", sub_agents=[agent(it, "reviewer")]))
    await say(runner, "Refund me")
    (plugin,) = runner.plugin_manager.plugins
    with pytest.raises(InvalidInput, match="Pass the Session"):
        await plugin.end(CONVERSATION)
    named = {"app_name": "shop", "user_id": "bo", "session_id": CONVERSATION}
    await plugin.end(await runner.session_service.get_session(**named))
    assert await states(stage) == [("reviewer", "verified")]


async def test_a_receiver_goes_on_after_the_apps_own_confirmation(stage, app):
    from google.adk.tools import FunctionTool

    it = app(triage=[TO_REVIEWER], reviewer=[pay(5), "Paid"])
    reviewer = agent(it, "reviewer")
    reviewer.tools[1] = FunctionTool(reviewer.tools[1], require_confirmation=True)
    runner = runner_of(it, agent(it, "triage", sub_agents=[reviewer]))
    wake = await say(runner, "Refund me")
    assert (it.ran, await states(stage)) == ([], [("reviewer", "paused")])
    assert await say(runner, wake) == "Paid"
    assert (it.ran, await states(stage)) == ([("pay", 5)], [("reviewer", "verified")])


async def test_a_receiver_with_a_providers_tool_is_refused_at_set_up(app):
    from google.adk.tools import google_search

    it = app()
    reviewer = agent(it, "reviewer")
    reviewer.tools.append(google_search)
    with pytest.raises(InvalidInput, match="reviewer has google_search"):
        runner_of(it, agent(it, "triage", sub_agents=[reviewer]))
