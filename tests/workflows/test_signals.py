"""The workflow on a real Temporal server, signalled without the API."""

import asyncio
import json
import random

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue
from temporalio.worker import Replayer

from handoff_workbench.core.authoring.documents import read_data
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.crypto.envelope import Envelope, verify
from handoff_workbench.scenarios.attempts import attempts, offered
from handoff_workbench.scenarios.participants import new_participants
from handoff_workbench.worker.worker import RUNNER
from handoff_workbench.workflows import DATA_CONVERTER, HandoffWorkflow

from ..live import eventually
from ..programs import code_blocks
from ..tenant import PATH, SERVICE, batch_of
from .steps import details_of, finish, local_activities

CODES = {
    "capability_expansion": "exceeds_authority",
    "monetary_expansion": "exceeds_authority",
    "wrong_receiver": "wrong_receiver",
    "stale_version": "stale_version",
    "idempotency_key_reuse": "key_reused",
    "tampered_signature": "bad_signature",
}


async def event_types(workflow):
    return [event.event_type for event in (await workflow.fetch_history()).events]


@pytest.mark.parametrize("way", ["through the API", "straight to Temporal"])
async def test_each_of_the_six_attempts_changes_nothing(live, way, monkeypatch):
    monkeypatch.setenv("HANDOFF_URL", live.service.url)
    tenant = await live.bare_tenant()
    async with new_participants(tenant.home) as cast:
        target = (await offered(cast, "k")).status
        before, tried = live.tenant.record(), list(attempts(cast, target, "k"))
    for number, attempt in enumerate(tried, start=1):
        if way == "through the API":
            assert (await live.post(attempt.command)).json()["code"] == CODES[attempt.name]
        else:
            await live.signal(attempt.command)

        async def logged(count=number):
            return (await tenant.refusals(target.id))[count - 1 :]

        (entry,) = await eventually(logged)
        assert entry.outcome.refusal.code == CODES[attempt.name]
        assert (entry.version, entry.state_hash) == (target.version, target.state_hash)
        assert live.tenant.record() == before
    assert [attempt.name for attempt in tried] == list(CODES)
    signals = (await event_types(live.workflow(target))).count(
        EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED
    )
    assert signals == (1 if way == "through the API" else 7)


async def test_of_twenty_simultaneous_claims_exactly_one_wins(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:1])
    claims = [live.tenant.sign("reviewer", "claim", handoff) for _ in range(20)]
    responses = await asyncio.gather(*map(live.post, claims))
    assert sorted(response.status_code for response in responses) == [200] + [409] * 19
    (winner,) = (response.json() for response in responses if response.is_success)
    assert (await live.tenant.get(handoff.id)).claim == winner["outcomes"][0]["command"]


async def test_of_twenty_claims_sent_straight_to_temporal_exactly_one_wins(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:1])
    claims = [live.tenant.sign("reviewer", "claim", handoff) for _ in range(20)]
    await asyncio.gather(*map(live.signal, claims))

    async def nineteen_refused():
        return len(await live.tenant.refusals(handoff.id)) == 19

    await eventually(nineteen_refused)
    claimed = await live.tenant.get(handoff.id)
    assert (claimed.state, claimed.events) == ("claimed", 4)


async def test_a_whole_handoff_runs_on_signals_alone_and_returns_its_receipt(live, uncached):
    tenant, create = live.tenant, live.tenant.sign_create(context={"ratio": 1e20, "é": "😀"})
    workflow = await live.service.outside.start_workflow(
        "Handoff",
        batch_of(create).request.plain(),
        id=batch_of(create).first.subject,
        task_queue=live.service.deps.settings.task_queue,
    )
    handoff = await live.reaches(workflow, "created")
    states = ["offered", "claimed", "accepted", "started", "completed", "verified"]
    for (by, verb), state in zip(PATH, states, strict=True):
        await live.signal(tenant.sign(by, verb, handoff))
        handoff = await live.reaches(handoff, state)
    ending = await workflow.result()
    assert ending["state"] == "verified"
    verify(Envelope.of(ending["receipt"]), [SERVICE.key.public])
    replayer = Replayer(
        workflows=[HandoffWorkflow], workflow_runner=RUNNER, data_converter=DATA_CONVERTER
    )
    assert (await replayer.replay_workflow(await workflow.fetch_history())).replay_failure is None


async def test_junk_signals_change_nothing_and_wedge_nothing(live):
    tenant = live.tenant
    handoff, other = await live.do(tenant.sign_create()), await live.do(tenant.sign_create())
    workflow, before = live.workflow(handoff), tenant.record()
    first_run = (await workflow.describe()).run_id
    noise = random.Random(0).randbytes(900_000)

    def request(command):
        return batch_of(command).request.plain()

    junk = [
        ("approve", []),
        ("approve", [None]),
        ("approve", [1, 2]),
        ("approve", [{"commands": [{"envelope": {"payloadType": "x"}}]}]),
        ("nonsense", ["\ud800"]),
        ("approve", [RawValue(Payload(metadata={"encoding": b"unheard/of"}, data=b"\xff"))]),
        ("approve", [RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"[" * 100_000))]),
        ("approve", [request(tenant.sign("omar", "approve", other))]),
        ("approve", [request(tenant.sign("triage", "cancel", handoff))]),
        ("enrol", [request(tenant.enrolment("admin", tenant.new_signer("zed")))]),
        ("approve", [{"commands": [0] * 400_000, "payloadType": 0}]),
        ("approve", [dict.fromkeys(["payloadType", *map(str, range(150_000))], 0)]),
        *[("big", [noise])] * 6,
    ]
    for name, arguments in junk:
        await workflow.signal(name, args=arguments)

    async def renewed():
        return (await workflow.describe()).run_id != first_run

    await eventually(renewed)  # it continued as new before its history could reach a limit
    assert tenant.record() == before
    assert (await finish(live, handoff, PATH)).state == "verified"
    old_run = live.service.outside.get_workflow_handle(handoff.id, run_id=first_run)
    failures = [
        event.workflow_task_failed_event_attributes.failure.message
        for event in (await old_run.fetch_history()).events
        if event.workflow_task_failed_event_attributes.failure.HasField("application_failure_info")
    ]
    assert failures == []


async def test_commands_in_the_queue_survive_continuing_as_new(live):
    handoff = await live.do(live.tenant.sign_create())
    first_run = (await live.workflow(handoff).describe()).run_id
    await live.service.stop_worker()
    try:
        for _ in range(6):
            await live.workflow(handoff).signal("big", bytes(900_000))
        await live.signal(live.tenant.sign("omar", "approve", handoff))
        await live.signal(live.tenant.sign("reviewer", "claim", handoff, version=3))
    finally:
        await live.service.start_worker()
    await live.reaches(handoff, "claimed")
    assert (await live.workflow(handoff).describe()).run_id != first_run


@pytest.mark.parametrize(
    "arguments", [[], ["junk"], [1, 2], [RawValue(Payload(metadata={"encoding": b"x"}, data=b"{"))]]
)
async def test_a_workflow_started_with_junk_fails_and_leaves_the_id_free(live, arguments):
    create = live.tenant.sign_create()
    with pytest.raises(WorkflowFailureError) as failure:
        await live.service.outside.execute_workflow(
            "Handoff",
            args=arguments,
            id=batch_of(create).first.subject,
            task_queue=live.service.deps.settings.task_queue,
        )
    assert "No valid create" in str(failure.value.cause)
    assert (await live.do(create)).state == "created"


async def test_every_facet_of_an_authority_survives_the_trip_through_history(live, uncached):
    written = read_data(code_blocks("docs/concepts/authority.md")[0][1], "the example")
    grant = await live.tenant.grant("admin", "triage", written)
    create = live.tenant.sign_create(
        parent=grant, authority=written | {"expires": "1h", "depth": 0}
    )
    handoff = await finish(live, await live.do(create), PATH[:1])
    await live.workflow(handoff).terminate()
    assert (
        await finish(live, handoff, PATH[1:2])
    ).packet.authority.allow == grant.terms.authority.allow


async def test_the_largest_command_fits_through_temporal(live):
    wide = [f"repo://acme/shop/{n}/{'é' * 480}" for n in range(250)]
    authority = {"allow": {"capabilities": "repo.read", "resources": wide}, "expires": "1h"}
    handoff = await live.do(live.tenant.sign_create(authority=authority, context="😀" * 262_000))
    assert (await finish(live, handoff, PATH[:1])).state == "offered"


@pytest.mark.slow
async def test_large_results_that_pile_up_during_an_outage_wedge_nothing(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:4])
    output = Attachment.salted([0] * 480_000)
    named = {"output": output.digest, "evidence": [output.digest] * 64, "attachments": (output,)}
    complete = live.tenant.sign("reviewer", "complete", handoff, **named)
    await live.service.stop_worker()
    try:
        for _ in range(4):
            await live.signal(complete)
    finally:
        await live.service.start_worker()
    await live.signal(
        live.tenant.sign("triage", "verify", handoff, version=7, output=output.digest)
    )
    await live.reaches(handoff, "verified")


async def test_a_refusal_stays_small_however_large_the_command(live):
    handoff = await live.do(live.tenant.sign_create())
    arguments = {f"{n}{'a' * 900}": {"min": 1} for n in range(250)}
    rule = {"capabilities": [f"c{n}" for n in range(8)], "arguments": arguments}
    revise = live.tenant.sign(
        "triage", "revise", handoff, {"authority": {"allow": rule, "expires": "1h"}}
    )
    response = await live.post(revise)
    assert (response.json()["code"], len(response.content) < 10_000) == ("exceeds_authority", True)
    await live.signal(revise)
    assert (await finish(live, handoff, PATH[:1])).state == "offered"


async def test_a_terminated_workflow_that_is_overdue_expires_at_the_next_command(live):
    handoff = await live.do(live.tenant.sign_create(deadline="3s"))
    await live.workflow(handoff).terminate()
    await asyncio.sleep(3)
    refused = await live.post(live.tenant.sign("triage", "cancel", handoff))
    assert refused.json()["code"] == "deadline_passed"
    await live.reaches(handoff, "expired")


async def test_a_timer_expires_a_handoff_that_nobody_moves(live, uncached):
    handoff = await live.do(live.tenant.sign_create(deadline="3s"))
    assert await live.workflow(handoff).result() == {
        "handoff": handoff.id,
        "state": "expired",
        "receipt": None,
    }
    assert EventType.EVENT_TYPE_TIMER_FIRED in await event_types(live.workflow(handoff))


async def test_a_timer_expires_a_result_that_nobody_verifies(live):
    handoff = await finish(
        live, await live.do(live.tenant.sign_create(verify_within="1s")), PATH[:-1]
    )
    assert (await live.workflow(handoff).result())["state"] == "expired"


async def test_an_approval_sent_while_no_worker_runs_is_applied_when_one_returns(live):
    handoff = await live.do(live.tenant.sign_create())
    await live.service.stop_worker()
    try:
        async with live.service.another_api(outcome_wait=0.2) as url:
            response = await live.post(live.tenant.sign("omar", "approve", handoff), url=url)
        assert response.status_code == 202
        assert (await live.get("omar", response.headers["Location"])).status_code == 202
        assert await live.tenant.get(handoff.id) == handoff
    finally:
        await live.service.start_worker()
    answer = await live.get("omar", response.headers["Location"], wait=25)
    assert answer.json()["outcomes"][0]["state"] == "offered"
    assert (await live.get("pia", response.headers["Location"])).status_code == 202


async def test_an_sre_sees_who_hands_what_to_whom_and_what_it_waits_for(live):
    goal = "Review `this` ![x](http://other.example)\nnow " + "é" * 300
    handoff = await finish(live, await live.do(live.tenant.sign_create(goal=goal)), PATH[:1])
    await live.signal(live.tenant.sign("eve", "claim", handoff))
    await eventually(lambda: live.tenant.refusals(handoff.id))
    steps = [
        live.tenant.sign("reviewer", v, handoff, version=3 + n)
        for n, v in enumerate(["claim", "accept"])
    ]
    await live.post(*steps)

    wanted = {"Tenant": live.tenant.name, "Work": handoff.packet.work, "State": "accepted"}
    query = " AND ".join(f'Handoff{k} = "{v}"' for k, v in (wanted | {"Owner": "reviewer"}).items())

    async def found():
        return [each.id async for each in live.service.outside.list_workflows(query)]

    assert await eventually(found) == [handoff.id]

    workflow = live.workflow(handoff)
    summary = await (await workflow.describe()).static_summary()
    assert summary.startswith(
        "triage → reviewer: `\"Review 'this' ![x](http://other.example)\\nnow é"
    )
    assert (summary.count("`"), len(summary.encode()) <= 200) == (2, True)
    details = await details_of(workflow)
    assert "**accepted**, version 5, owned by reviewer\n\nWaiting for reviewer to start" in details

    events = (await workflow.fetch_history()).events
    signals = [event.workflow_execution_signaled_event_attributes.signal_name for event in events]
    assert list(filter(None, signals)) == ["approve", "claim", "claim+accept"]
    summaries = [
        json.loads(e.user_metadata.summary.data) for e in events if e.user_metadata.summary.data
    ]
    assert summaries[1:] == [
        "create by triage",
        "deadline to complete",
        "approve by omar",
        "claim by eve",
        "claim+accept by reviewer",
    ]
    outcomes = [
        "create by triage: created",
        "approve by omar: offered",
        "claim by eve: refused, wrong_receiver",
        "claim+accept by reviewer: accepted",
    ]
    assert "\n".join(f"- `{each}`" for each in outcomes) in details
    assert [result["outcome"] for _, result in await local_activities(workflow)] == outcomes
