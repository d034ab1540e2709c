"""The contract that the plain client and every framework adapter must meet."""

import asyncio
import json

import pytest

from handoff_workbench.core.evidence.bundle import Bundle
from handoff_workbench.core.evidence.bundle_check import check_bundle

from ..live import eventually
from .conftest import route
from .kits import ADAPTERS, PRIVATE

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["plain", *ADAPTERS])]

TO_REVIEWER = [("to", "reviewer")]
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


async def test_only_the_named_receiver_gets_the_work_and_only_once_it_is_approved(stage):
    await stage.needs_approval()
    await stage.set_up_team(route(), route(to="eve"), triage=[TO_REVIEWER], reviewer=["Fixed"])
    running = asyncio.create_task(stage.run())
    (handoff,) = await eventually(stage.handoffs)
    assert (handoff.state, handoff.packet.receiver) == ("created", "reviewer")
    assert stage.seen.keys() == {"triage"}
    await (await stage.live.client("omar").get(handoff.id)).approve()
    assert await running == "Fixed"
    assert stage.seen.keys() == {"triage", "reviewer"}


async def test_the_receiver_sees_only_what_was_shared(stage):
    turns = [
        [("customer", {"name": "Bo"})],
        [("look", {"item": "shop://acme/kettle"})],
        TO_REVIEWER,
    ]
    await stage.set_up_team(route(share=["request", "look"]), triage=turns, reviewer=["Fixed"])
    await stage.run()
    (shown,) = stage.seen["reviewer"]
    assert "My kettle is broken" in shown
    assert "shop://acme/kettle is broken" in shown
    assert PRIVATE in stage.seen["triage"][-1]
    (handoff,) = await stage.handoffs()
    assert PRIVATE not in shown + await handoff.export(full=True)
    assert [each.item for each in handoff.packet.filtering.withheld] == ["context.customer"]


async def test_the_receiver_has_the_authority_that_was_signed_and_no_more(stage):
    calls = [
        ("look", {"item": "shop://acme/kettle"}),
        ("look", {"item": "shop://rival/kettle"}),
        ("pay", {"to": "bo@acme.example", "dollars": 51}),  # within what its sender holds
        ("pay", {"to": "eve@evil.example"}),
        ("pay", {"to": "bo@acme.example"}),
        ("pay", {"to": "bo@acme.example", "dollars": 20}),
    ]
    await stage.set_up_team(triage=[TO_REVIEWER], reviewer=[*([call] for call in calls), "Paid"])
    assert await stage.run() == "Paid"
    assert stage.ran == [("look", "shop://acme/kettle"), ("pay", "bo@acme.example", 20)]
    received = stage.seen["reviewer"][-1]
    assert (received.count("Refused"), received.count("paid 20")) == (
        4,
        2,
    )  # the repeat gets a result
    assert await stage.live.tenant.balance(stage.grant) == {"spent": 20, "left": 80}


async def test_one_trace_and_one_work_id_run_through_the_chain(stage):
    await stage.set_up_team(
        route(depth=1, constraints=["Be brief"]),
        route("reviewer", "eve", 10),
        triage=[TO_REVIEWER],
        reviewer=[[("to", "eve")]],
        eve=["Fixed"],
    )
    assert await stage.run(trace=TRACE) == "Fixed"
    first, second = (each.packet for each in await stage.handoffs())
    assert {(it.work, it.trace.id) for it in (first, second)} == {("ticket-7", TRACE[3:35])}
    assert (second.sender, second.constraints) == ("reviewer", ("Be brief",))
    assert "My kettle is broken" in stage.seen["eve"][0]


async def test_handing_back_and_forth_ends_at_the_depth_that_was_approved(stage):
    await stage.set_up_team(
        route(depth=1),
        route("reviewer", "triage", 10),
        triage=[TO_REVIEWER, TO_REVIEWER, "I give up"],
        reviewer=[[("to", "triage")]],
    )
    assert await stage.run() == "I give up"
    assert [each.state for each in await stage.handoffs()] == ["verified", "verified"]
    assert "Refused" in stage.seen["triage"][-1]


async def test_a_receiver_that_breaks_fails_the_handoff_and_its_sender_is_told(stage):
    broken = RuntimeError("the provider said hunter2")
    await stage.set_up_team(triage=[TO_REVIEWER, "Sorry"], reviewer=[broken])
    assert await stage.run() == "Sorry"
    (handoff,) = await stage.handoffs()
    assert handoff.state == "failed"
    assert "the receiver stopped with RuntimeError" in stage.seen["triage"][-1]
    assert "hunter2" not in stage.seen["triage"][-1]
    assert await stage.live.tenant.balance(stage.grant) == {"left": 100}


async def test_the_answer_comes_back_with_a_receipt_that_verifies_offline(stage):
    await stage.set_up_team(triage=[TO_REVIEWER], reviewer=["Fixed"])
    answer = await stage.run()
    (handoff,) = await stage.handoffs()
    bundle = Bundle.of(json.loads(await handoff.export()))
    receipt = check_bundle(bundle, stage.live.tenant.trust).receipt
    assert (receipt.sender, receipt.receiver, receipt.verifier) == ("triage", "reviewer", "triage")
    assert (await handoff.returned()).output == answer == "Fixed"
