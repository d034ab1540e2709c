"""The contract that an app with its own runner gets from `SignedHandoffs`, in every framework."""

import asyncio
import json

import pytest

from handoff_workbench.client import HandoffError
from handoff_workbench.core.evidence.bundle import Bundle
from handoff_workbench.core.evidence.bundle_check import check_bundle

from ..live import eventually
from .apps import APPS, IMAGE, CaughtError, Verdict, in_another_process, take_turn
from .conftest import route
from .kits import PRIVATE
from .scripts import (
    ALLOW,
    ASK_ABOVE_TEN,
    BACK,
    CUSTOMER,
    LASTING,
    LOOK,
    SECRET,
    TO_EVE,
    TO_REVIEWER,
    ask,
    decide,
    pay,
    states,
)

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", APPS)]
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@both_ways
async def test_one_approval_covers_a_conversation_in_which_each_turn_is_another_process(stage, app):
    await stage.needs_approval()
    it = app(
        route(**LASTING),
        route(to="eve"),
        wait=0,
        triage=[CUSTOMER, TO_REVIEWER, "Anything else?"],
        reviewer=[LOOK, "Which order?", pay(20), "Paid", BACK],
    )
    assert await take_turn(it, "My kettle is broken") is None
    asked = it.paused
    assert (await in_another_process(it, None), it.paused) == (None, asked)  # the flag only wakes
    assert it.seen.keys() == {"triage"}
    await decide(stage, asked)
    assert await in_another_process(it, None) == "Which order?"
    (handoff,) = await stage.handoffs()
    assert (handoff.state, "user" in handoff.status.outlook) == ("paused", True)

    assert await in_another_process(it, f"Order 1042, token {SECRET}") == "Paid"
    shown = it.seen["reviewer"][-1]
    expected = ("My kettle is broken", "kettle is broken", "Which order?", "Order 1042", "paid 20")
    assert all(text in shown for text in expected)
    assert not any(PRIVATE in each or SECRET in each for each in it.seen["reviewer"])
    assert await in_another_process(it, "That is all") == "Anything else?"

    (handoff,) = await stage.handoffs()
    assert (handoff.state, (await handoff.returned()).output) == ("verified", "Paid")
    first, second = await handoff.messages()
    assert (first["text"][:10], second, SECRET in str(first)) == (
        "Order 1042",
        {"text": "That is all"},
        False,
    )
    receipt = check_bundle(
        Bundle.of(json.loads(await handoff.export())), stage.live.tenant.trust
    ).receipt
    assert receipt.approvers == ("omar",)
    assert "".join(it.chunks) == "Which order?PaidAnything else?" * it.streamed


@both_ways
async def test_after_a_hand_back_the_sender_has_its_own_authority_and_routes_again(stage, app):
    it = app(
        route(money=10, **LASTING),
        route(to="eve", money=10),
        triage=[TO_REVIEWER, pay(30), TO_EVE],
        reviewer=["How much?", pay(30), BACK],
        eve=["Thank you"],
    )
    assert [await take_turn(it, text) for text in ("Refund", "30")] == ["How much?", "Thank you"]
    assert it.ran == [("pay", 30)]
    assert "Refused" in it.seen["reviewer"][-1]
    assert await states(stage) == [("reviewer", "verified"), ("eve", "verified")]


async def test_a_conversation_passes_down_a_chain_and_back_up(stage, app):
    it = app(
        route(depth=1, **LASTING),
        route("reviewer", "eve", 10, **LASTING),
        triage=[TO_REVIEWER],
        reviewer=[TO_EVE, "Back with me"],
        eve=["Eve here", "And?", TO_REVIEWER],
    )
    said = [await take_turn(it, text) for text in ("Hello", "one", "two")]
    assert said == ["Eve here", "And?", "Back with me"]
    assert await states(stage) == [("reviewer", "paused"), ("eve", "verified")]
    assert "Hello" in it.seen["eve"][0]
    assert await (await stage.handoffs())[0].messages() == [{"text": "one"}, {"text": "two"}]


@pytest.mark.parametrize("how", ["it has no until", "it was revoked"])
async def test_a_message_to_a_receiver_whose_handoff_has_ended_goes_to_the_first_agent(
    stage, app, how
):
    terms = LASTING if how == "it was revoked" else {}
    it = app(route(**terms), triage=[TO_REVIEWER, "Triage again"], reviewer=["Fixed"])
    assert await take_turn(it, "My kettle is broken") == "Fixed"
    if terms:
        await (await stage.handoffs())[0].revoke("Wrong customer")
    assert await take_turn(it, "One more thing") == "Triage again"
    assert (len(it.seen["reviewer"]), len(await stage.handoffs())) == (1, 1)


@both_ways
async def test_a_denied_or_unrouted_transfer_reaches_the_senders_model(stage, app, caplog):
    await stage.needs_approval()
    it = app(triage=[TO_EVE, TO_REVIEWER, "I may not"])
    running = asyncio.create_task(take_turn(it, "My kettle is broken"))
    (handoff,) = await eventually(stage.handoffs)
    await decide(stage, handoff.id, "deny", "Out of warranty")
    assert await running == "I may not"
    assert all(text in it.seen["triage"][-1] for text in ("Choose reviewer", "Out of warranty"))
    assert "A transfer from triage failed: triage does not hand work to" in caplog.text


@both_ways
@pytest.mark.parametrize("tool", ["pay", "tip"])
async def test_a_receiver_pauses_for_an_action_and_its_siblings_wait_too(stage, app, tool):
    await stage.live.tenant.set_policy(handoffs=ALLOW, actions=ASK_ABOVE_TEN)
    calls = [*pay(5), *pay(20, tool), *pay(21, tool)]
    it = app(wait=0, triage=[TO_REVIEWER], reviewer=[calls, "Paid"])
    assert await take_turn(it, "Refund me") is None
    assert await states(stage) == [("reviewer", "paused")]
    assert await stage.outcomes() == ["waiting", "waiting"]
    await decide(stage, it.paused)
    assert (await in_another_process(it, None), it.ran) == (None, [])
    await decide(stage, it.paused, "deny", "Too much")
    assert await in_another_process(it, None) == "Paid"
    assert sorted(it.ran) == [("pay", 5), (tool, 20)]
    assert "Too much" in it.seen["reviewer"][-1]
    assert await stage.outcomes() == ["done", "denied", "done"]
    assert (await states(stage), len(it.seen["reviewer"])) == ([("reviewer", "verified")], 2)


async def test_waking_a_run_does_not_undo_a_revocation(stage, app):
    await stage.live.tenant.set_policy(handoffs=ALLOW, actions=ASK_ABOVE_TEN)
    it = app(
        wait=0, triage=[TO_REVIEWER, "Triage again"], reviewer=[pay(5), pay(20), pay(5), "Paid"]
    )
    assert await take_turn(it, "Refund me") is None
    await (await stage.handoffs())[0].revoke("Fraud")
    with pytest.raises((HandoffError, RuntimeError), match=r"has ended|none that is open"):
        await take_turn(it, None)
    assert (it.ran, await states(stage)) == ([("pay", 5)], [("reviewer", "revoked")])


async def test_a_message_is_recorded_once_although_its_turn_failed(stage, app):
    replies = ["Which?", ZeroDivisionError(), "Noted"]
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=replies)
    await take_turn(it, "one")
    with pytest.raises(ZeroDivisionError):
        await take_turn(it, "two")
    assert await take_turn(it, "three") == "Noted"
    assert await (await stage.handoffs())[0].messages() == [{"text": "two"}, {"text": "three"}]


@both_ways
async def test_delegations_run_side_by_side_and_a_sibling_waits_for_their_approval(stage, app):
    await stage.needs_approval()
    calls = [*pay(5), *ask("eve", "Ask Eve"), *ask("reviewer", "Ask the reviewer")]
    it = app(
        route(),
        route(to="eve", money=10),
        wait=0,
        triage=[CUSTOMER, calls, "Both done"],
        reviewer=[pay(30), "Reviewer paid"],
        eve=[pay(31), "Eve could not"],
    )
    assert await take_turn(it, "My kettle is broken") is None
    handoffs = await stage.handoffs()
    assert [(each.state, each.packet.mode) for each in handoffs] == [("created", "delegation")] * 2
    await decide(stage, handoffs[0].id)
    assert (await in_another_process(it, None), it.ran[1:]) == (None, [])
    await decide(stage, handoffs[1].id)
    assert await in_another_process(it, None) == "Both done"
    assert sorted(it.ran[1:]) == [("pay", 5), ("pay", 30)]
    assert all(
        text in it.seen["triage"][-1] for text in ("Reviewer paid", "Eve could not", "paid 5")
    )
    assert "Ask Eve" in it.seen["eve"][0]
    assert not any(text in it.seen["eve"][0] for text in (PRIVATE, "kettle", "Ask the reviewer"))
    assert [each.state for each in await stage.handoffs()] == ["verified"] * 2


@pytest.mark.parametrize("as_a_tool", [False, True], ids=["transfer", "delegation"])
@pytest.mark.parametrize("wait", [0, None])
async def test_a_remote_result_is_given_in_place_of_the_local_agents(stage, app, as_a_tool, wait):
    triage = [ask("reviewer"), "Done"] if as_a_tool else [TO_REVIEWER]
    it = app(route(remote=True), wait=wait, triage=triage)
    running = asyncio.create_task(take_turn(it, "Refund me"))
    assert wait is None or await running is None
    (handoff,) = await eventually(stage.handoffs)
    async with (await stage.live.client("reviewer").get(handoff.id)).take() as task:
        await task.complete("Refunded by hand")
    answer = await (running if wait is None else take_turn(it, None))
    assert "Refunded by hand" in (it.seen["triage"][-1] if as_a_tool else answer)
    assert ("reviewer" in it.seen, await states(stage)) == (False, [("reviewer", "verified")])


async def test_two_delegations_to_one_agent_keep_their_own_inputs(stage, app):
    it = app(
        route(to="eve", money=10),
        triage=[[*ask("eve", "first task"), *ask("eve", "second task")], "Done"],
        eve=lambda shown: "did the first" if "first task" in shown else "did the second",
    )
    assert await take_turn(it, "Go") == "Done"
    both = {
        ((await it.context())["note"], (await it.returned()).output)
        for it in await stage.handoffs()
    }
    assert both == {("first task", "did the first"), ("second task", "did the second")}


@both_ways
async def test_an_agent_inside_a_tool_pauses_for_an_action_and_runs_exactly_that(stage, app):
    await stage.live.tenant.set_policy(handoffs=ALLOW, actions=ASK_ABOVE_TEN)
    it = app(route(to="eve"), wait=0, triage=[ask("eve"), "Done"], eve=[pay(5), pay(20), "Paid"])
    assert await take_turn(it, "Refund me") is None
    assert (await states(stage), it.ran) == ([("eve", "paused")], [("pay", 5)])
    assert await in_another_process(it, None) is None
    await decide(stage, it.paused)
    assert await in_another_process(it, None) == "Done"
    assert it.ran == [("pay", 5), ("pay", 20)]
    assert ("Paid" in it.seen["triage"][-1], await states(stage)) == (True, [("eve", "verified")])


@both_ways
async def test_an_agent_without_a_route_or_hooks_works_under_its_caller(stage, app):
    it = app(
        triage=[TO_REVIEWER],
        reviewer=[ask("clerk"), ask("eve"), "Done"],
        clerk=[pay(51), pay(10), CUSTOMER, "Paid"],
        eve=[pay(52), pay(11), "Paid"],
    )
    assert await take_turn(it, "Refund me") == "Done"
    assert it.ran == [("pay", 10), ("pay", 11)]
    assert "nothing says what customer touches" in it.seen["clerk"][-1]
    (handoff,) = await stage.handoffs()
    assert {each.status.link async for each in stage.live.client("admin").actions()} == {handoff.id}


@both_ways
async def test_a_tool_that_fails_is_never_done_and_is_not_run_again(stage, app):
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=[pay(7), pay(7), pay(13), "Sorry"])
    (outcome,) = await asyncio.gather(take_turn(it, "Refund me"), return_exceptions=True)
    assert outcome == "Sorry" or "the bank hung up" in str(outcome)  # as the framework does
    assert (it.ran, await stage.outcomes()) == ([("pay", 7), ("pay", 13)], ["unknown"] * 2)
    assert await states(stage) == [("reviewer", "paused")]


async def test_a_repeat_in_a_later_turn_is_refused_and_not_passed_off_as_done(stage, app):
    it = app(route(**LASTING), triage=[TO_REVIEWER], reviewer=[pay(5), "Paid", pay(5), "No"])
    assert [await take_turn(it, text) for text in ("Refund me", "Again")] == ["Paid", "No"]
    assert (it.ran, "done already" in it.seen["reviewer"][-1]) == ([("pay", 5)], True)


@both_ways
@pytest.mark.parametrize("catches", [(), (ZeroDivisionError,)], ids=["raised", "caught"])
async def test_a_receivers_error_reaches_the_app_and_fails_the_handoff(stage, app, catches):
    error = ZeroDivisionError("the provider said hunter2")
    it = app(catches=catches, triage=[TO_REVIEWER], reviewer=[LOOK, error])
    with pytest.raises((ZeroDivisionError, CaughtError)):
        await take_turn(it, "Refund me")
    (handoff,) = await stage.handoffs()
    assert (handoff.state, "hunter2" in await handoff.export()) == ("failed", False)


async def test_a_receiver_that_the_frameworks_limit_stops_is_not_verified(stage, app, monkeypatch):
    monkeypatch.setenv("ADK_MAX_LLM_CALLS", "5")
    it = app(catches=(Exception,), triage=[TO_REVIEWER], reviewer=lambda _: LOOK)
    with pytest.raises(Exception, match=r"^$|limit"):
        await take_turn(it, "Look")
    assert (len(it.ran) > 2, await states(stage)) == (True, [("reviewer", "failed")])


async def test_a_spent_budget_of_tokens_stops_the_next_model_request(stage, app):
    limited = route() | {
        "authority": route()["authority"] | {"budget": {"money": "50 USD", "tokens": 2000}}
    }
    it = app(
        limited,
        usage=(1000, 100),
        triage=[TO_REVIEWER],
        reviewer=[ask("clerk")] * 5,
        clerk=[LOOK] * 5,
    )
    with pytest.raises((HandoffError, RuntimeError), match="budget"):
        await take_turn(it, "Look")
    assert (len(it.seen["reviewer"]), len(it.seen["clerk"])) == (1, 1)
    (handoff,) = await stage.handoffs()
    tokens = await stage.live.tenant.balance(handoff, "tokens")
    assert (handoff.state, tokens) == ("failed", {"spent": 2000, "excess": 200})


async def test_costs_below_a_cent_add_up_by_the_maintained_prices(stage, app):
    it = app(
        model="gpt-4o-mini",
        usage=(10_000, 1000),
        triage=[TO_REVIEWER],
        reviewer=[*[LOOK] * 8, "Done"],
    )
    await take_turn(it, "Look")
    (balance,) = (await stage.live.tenant.stored("balances", stage.grant.id)).values()
    assert balance.format_part("spent", "money") == "0.021 USD"  # ten requests of 0.0021 USD


@pytest.mark.parametrize("below", [False, True], ids=["the grant's", "the sender's"])
async def test_a_route_without_money_spends_that_above_it_on_its_model(stage, app, below):
    reads = {"authority": {"allow": {"capabilities": "read", "resources": "shop://acme/**"}}}
    reads["authority"]["expires"] = "10m"
    routes = (
        [route(depth=1), route("reviewer", "eve") | reads] if below else [route(to="eve") | reads]
    )
    it = app(
        *routes,
        prices={"scripted": {"input": "20 USD", "output": "0 USD"}},
        usage=(1_000_000, 0),
        triage=[TO_REVIEWER if below else TO_EVE],
        reviewer=[TO_EVE],
        eve=[LOOK] * 9,
    )
    with pytest.raises((HandoffError, RuntimeError), match="budget"):
        await take_turn(it, "Look")
    assert len(it.seen["eve"]) == (2 if below else 4)


async def test_a_model_with_no_price_cannot_run_under_a_budget_of_money(stage, app):
    it = app(prices={}, usage=(10, 1), triage=[pay(5), "Paid"])
    with pytest.raises((HandoffError, RuntimeError), match='"scripted" has no known price'):
        await take_turn(it, "Pay")
    assert it.ran == []


@both_ways
async def test_a_typed_output_and_an_image_pass_through(stage, app):
    schema = {"type": "object", "required": ["cost"]}
    it = app(
        route(output_schema=schema),
        typed=("reviewer",),
        triage=[TO_REVIEWER],
        reviewer=['{"cost": 12}'],
    )
    assert await take_turn(it, "What does this cost?", IMAGE) == Verdict(cost=12)
    (handoff,) = await stage.handoffs()
    assert (await handoff.returned()).output == {"cost": 12}
    assert "image/png" in it.seen["reviewer"][0]
    assert (await handoff.context()).keys() == {"request", "request_image"}


async def test_an_image_that_is_not_shared_is_listed_as_withheld_and_not_logged(stage, app, caplog):
    it = app(route(share="note"), triage=[TO_REVIEWER], reviewer=["Fixed"])
    await take_turn(it, "What is this?", IMAGE)
    (handoff,) = await stage.handoffs()
    withheld = {each.item for each in handoff.packet.filtering.withheld}
    assert withheld == {"context.request", "context.request_image"}
    assert ("image/png" in it.seen["reviewer"][0], "Withheld" in caplog.text) == (False, False)


async def test_a_tools_timeout_does_not_count_the_wait_for_approval(stage, app):
    await stage.live.tenant.set_policy(actions=ASK_ABOVE_TEN)
    it = app(route(to="eve"), timeout=4, triage=[[*pay(20), *ask("eve")], "Done"], eve=["Asked"])
    running = asyncio.create_task(take_turn(it, "Go"))
    await eventually(stage.outcomes)
    await asyncio.sleep(4)
    await decide(stage, (await anext(stage.live.client("admin").actions())).id)
    (handoff,) = await eventually(stage.handoffs)
    await asyncio.sleep(4)
    await decide(stage, handoff.id)
    assert await running == "Done"
    assert all(text in it.seen["triage"][-1] for text in ("paid 20", "Asked"))


async def test_observing_changes_nothing_and_reports_what_would_be_refused(stage, app, caplog):
    await stage.live.tenant.set_policy(actions=ASK_ABOVE_TEN)
    it = app(
        route(**LASTING),
        observe=True,
        wait=0,
        triage=[CUSTOMER, TO_REVIEWER],
        reviewer=[pay(60), pay(20), CUSTOMER, "Paid", TO_EVE],
        eve=["Eve here"],
    )
    assert [await take_turn(it, text) for text in ("Refund me", "More")] == ["Paid", "Eve here"]
    assert it.ran == [("customer", "Bo"), ("pay", 60), ("pay", 20), ("customer", "Bo")]
    assert PRIVATE in it.seen["reviewer"][0]
    assert (await stage.handoffs(), await stage.outcomes()) == ([], [])
    reports = stage.live.client("admin").reports(stage.grant.id)
    refusals = {call.refusal async for each in reports for call in each.calls}
    assert refusals >= {"exceeds_authority", "unbound", "wrong_receiver"}
    said = ("reviewer would have waited for", "withheld context.customer", "pay would have waited")
    assert all(text in caplog.text for text in (*said, "60.00 USD asked"))
    assert caplog.text.count("would have withheld") == 1
