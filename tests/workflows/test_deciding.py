"""The path of a command: the workflow's own check, its one activity, and what goes past both."""

import asyncio
import json
from datetime import timedelta

import pytest
from temporalio.client import Client

from handoff_workbench.activities import ledger as activities
from handoff_workbench.core.authority.refusals import Code, refuse
from handoff_workbench.core.base.model import digest_of
from handoff_workbench.ledger import LedgerError
from handoff_workbench.ledger.write import commit
from handoff_workbench.workflows import handoff as handoff_workflow
from handoff_workbench.workflows import retries

from ..live import eventually
from ..tenant import PATH, batch_of, paying
from .steps import details_of, finish, history_of, local_activities


async def outcomes(workflow, count):
    async def that_many():
        found = await local_activities(workflow)
        return len(found) >= count and [(name, it and it.get("outcome")) for name, it in found]

    return await eventually(that_many)


async def test_a_plain_handoff_takes_one_local_activity_a_command_and_little_history(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create(context={"pr": 431})), PATH)
    workflow = live.workflow(handoff)
    await workflow.result()
    assert [name for name, _ in await local_activities(workflow)] == ["apply"] * 7
    assert "activityTaskScheduled" not in (await workflow.fetch_history()).to_json()
    described = (await workflow.describe()).raw_description.workflow_execution_info
    assert described.history_length <= 55
    assert described.history_size_bytes < 70_000


@pytest.mark.parametrize(
    ("stale", "code"), [({"version": 1}, "stale_version"), ({"digest": None}, "stale_digest")]
)
async def test_a_signal_for_another_version_or_digest_never_reaches_apply(live, stale, code):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:1])
    named = {name: value or digest_of(handoff) for name, value in stale.items()}
    await live.signal(live.tenant.sign("reviewer", "claim", handoff, **named))
    found = await outcomes(live.workflow(handoff), 3)
    assert found[2:] == [("refuse", f"claim by reviewer: refused, {code}")]
    assert await live.tenant.get(handoff.id) == handoff


async def test_a_workflow_that_is_behind_the_ledger_takes_its_state_and_checks_again(live):
    handoff = await live.do(live.tenant.sign_create())
    handoff = await live.tenant.accepted(live.tenant.sign("omar", "approve", handoff))
    await live.signal(live.tenant.sign("reviewer", "claim", handoff))
    found = await outcomes(live.workflow(handoff), 3)
    assert found[1:] == [("refuse", None), ("apply", "claim by reviewer: claimed")]


async def test_history_says_why_a_signed_command_was_ignored(live):
    tenant = live.tenant
    handoff, other = [await live.do(tenant.sign_create()) for _ in range(2)]
    workflow = live.workflow(handoff)
    for name, target in (("approve", other), ("cancel", handoff)):
        await workflow.signal(
            name, batch_of(tenant.sign("omar", "approve", target)).request.plain()
        )
    assert [said for _, said in (await outcomes(workflow, 3))[1:]] == [
        "a signal was ignored, since it is not for this handoff",
        "a signal was ignored, since it must be named approve",
    ]
    assert await tenant.get(handoff.id) == handoff


async def test_a_request_that_begins_with_a_repeat_applies_the_rest(live):
    tenant = live.tenant
    offered = await finish(live, await live.do(tenant.sign_create()), PATH[:1])
    claimed = await live.do(claim := tenant.sign("reviewer", "claim", offered))
    await live.signal(claim, tenant.sign("reviewer", "accept", claimed))
    await live.reaches(offered, "accepted")


async def test_actions_and_a_revocation_need_neither_a_worker_nor_temporal(live):
    tenant, grant = live.tenant, await live.tenant.funded(100)
    handoff = await live.do(tenant.sign_create(parent=grant, authority=paying(50)))
    handoff = await finish(live, handoff, PATH[:4])
    nowhere = await Client.connect("127.0.0.1:1", lazy=True)
    await live.service.stop_worker()
    try:
        async with live.service.another_api(temporal=nowhere) as url:
            reserve = tenant.sign_reserve(handoff, amount="5 USD", recipients=["bo@acme.example"])
            action = (await live.post(reserve, url=url)).json()["outcomes"][0]["subject"]
            settle = tenant.sign_for_action("reviewer", "settle", await tenant.get(action))
            for command, state in (
                (settle, "done"),
                (tenant.sign_revoke("ana", handoff), "revoked"),
            ):
                assert (await live.post(command, url=url)).json()["outcomes"][0]["state"] == state
            late = await live.post(tenant.sign_reserve(handoff, amount="5 USD"), url=url)
            assert late.json()["code"] == "revoked"
    finally:
        await live.service.start_worker()
    assert (await live.workflow(handoff).result())["state"] == "revoked"
    assert await tenant.balance(handoff) == {"spent": 5, "returned": 45}


async def test_actions_and_a_revocation_can_still_be_sent_as_signals(live):
    tenant, grant = live.tenant, await live.tenant.funded(100)
    handoff = await tenant.started(grant, "reviewer", paying(50))
    reserve = tenant.sign_reserve(handoff, amount="5 USD", recipients=["bo@acme.example"])
    await live.signal(reserve)
    action = await eventually(lambda: tenant.get(batch_of(reserve).first.subject))
    await live.signal(tenant.sign_for_action("reviewer", "settle", action))
    workflow = await live.signal(tenant.sign_revoke("ana", handoff))
    assert (await workflow.result())["state"] == "revoked"
    assert await tenant.balance(handoff) == {"spent": 5, "returned": 45}


async def test_a_timer_is_replaced_only_when_its_purpose_changes(live):
    bounds = {"remind": "10m", "claim": "10m", "lease": "10m"}
    handoff = await finish(live, await live.do(live.tenant.sign_create(bounds=bounds)), PATH)
    await live.workflow(handoff).result()
    events = (await live.workflow(handoff).fetch_history()).events
    timers = (it for it in events if it.HasField("timer_started_event_attributes"))
    assert [json.loads(each.user_metadata.summary.data) for each in timers] == [
        "reminds its approvers",
        "escalates unless it moves on",
        "the lease of reviewer",
        "deadline to verify",
    ]


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_PAUSES", (0.01, 0.01))


def failing_on(monkeypatch, fact, *errors):
    """Raises each error in turn, and then the last for ever, unless that is None."""
    store, left = commit.store, list(errors)

    def failing(db, handoff, events):
        if (
            handoff
            and events[0].fact.type == fact
            and (error := left.pop(0) if left[1:] else left[0])
        ):
            raise error
        return store(db, handoff, events)

    monkeypatch.setattr(commit, "store", failing)


@pytest.mark.slow
@pytest.mark.parametrize(
    "outage", [LedgerError("down"), refuse(Code.UNAVAILABLE, "it lacks its key", "Wait.")]
)
async def test_neither_an_outage_nor_a_stray_error_after_it_refuses_a_command(
    live, monkeypatch, outage
):
    handoff = await live.do(live.tenant.sign_create())
    failing_on(monkeypatch, "approved", *[outage] * 5, KeyError(), None)
    await live.signal(live.tenant.sign("omar", "approve", handoff))
    await live.reaches(handoff, "offered")


@pytest.mark.slow
async def test_a_command_that_hits_a_bug_is_refused_and_holds_up_no_cancel(live, monkeypatch):
    tenant, handoff = live.tenant, await live.do(live.tenant.sign_create())
    failing_on(monkeypatch, "approved", KeyError("Zebedee"))
    approve = tenant.sign("omar", "approve", handoff)
    await live.signal(approve)
    assert (await live.do(tenant.sign("triage", "cancel", handoff))).state == "cancelled"
    assert (await live.post(approve)).json()["code"] == "internal_error"
    await live.workflow(handoff).result()
    history = await history_of(live.workflow(handoff))
    assert (b"KeyError" in history, b"Zebedee" in history) == (True, False)


@pytest.mark.slow
async def test_a_command_that_cannot_even_be_refused_holds_up_no_deadline(live, monkeypatch):
    handoff = await live.do(live.tenant.sign_create(deadline="3s"))
    monkeypatch.setattr(activities, "read_signal", lambda *_: 1 / 0)
    await live.signal(live.tenant.sign("omar", "approve", handoff))
    assert (await live.workflow(handoff).result())["state"] == "expired"


async def will_catch_up_again(workflow):
    return b"catches up again after an error" in await history_of(workflow)


@pytest.mark.slow
async def test_a_timeout_that_hits_a_bug_holds_up_no_cancel(live, monkeypatch):
    failing_on(monkeypatch, "reminded", KeyError())
    handoff = await live.do(live.tenant.sign_create(bounds={"remind": "1s"}))
    await eventually(lambda: will_catch_up_again(live.workflow(handoff)))
    assert (await live.do(live.tenant.sign("triage", "cancel", handoff))).state == "cancelled"


@pytest.mark.slow
async def test_a_catch_up_that_failed_is_not_forgotten_at_the_next_command(live, monkeypatch):
    monkeypatch.setattr(handoff_workflow, "_AFTER_AN_ERROR", timedelta(seconds=3))
    tenant, grant = live.tenant, await live.tenant.funded(10)
    handoff = await live.do(tenant.sign_create(parent=grant, authority=paying(5)))
    failing_on(monkeypatch, "revoked", *[KeyError()] * 4, None)
    await live.do(tenant.sign_revoke("ana", grant))
    await eventually(lambda: will_catch_up_again(live.workflow(handoff)))
    await live.signal(tenant.sign("omar", "approve", handoff))
    await live.reaches(handoff, "revoked")


@pytest.mark.slow
async def test_an_outage_shows_as_a_pending_activity_and_changes_no_decision(
    live, monkeypatch, caplog
):
    tenant, handoff = live.tenant, await live.do(live.tenant.sign_create())
    workflow = live.workflow(handoff)
    with monkeypatch.context() as outage:
        failing_on(outage, "approved", LedgerError("the ledger cannot be used"))
        await live.signal(tenant.sign("omar", "approve", handoff))
        await live.signal(tenant.sign("reviewer", "claim", handoff, version=3))

        async def after(attempts):
            while True:
                described = (await workflow.describe()).raw_description
                if any(each.attempt >= attempts for each in described.pending_activities):
                    return described
                await asyncio.sleep(0.05)

        early, late = await after(3), await after(5)
        assert late.pending_activities[0].last_failure.message == "the ledger cannot be used"
        assert "Retrying a workflow's write: the ledger cannot be used" in caplog.messages
        assert "Completing activity as failed" not in caplog.text
        assert len({it.workflow_execution_info.history_length for it in (early, late)}) == 1
        details = await details_of(workflow)
        assert "**Retrying** `approve by omar`" in details
        assert "Waiting for an approver to approve" in details
    await live.reaches(handoff, "claimed")
