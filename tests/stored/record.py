"""Stores what this release leaves behind: `python -m handoff_workbench.tests.stored.record v6`.

A folder of a released version is never written again.
"""

import asyncio
import gzip
import json
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from google.protobuf.message import Message
from temporalio.client import WorkflowFailureError

from handoff_workbench.core.base.encoding import to_base64url
from handoff_workbench.ledger import audit_log

from .. import servers
from ..fake_servers import Receiver
from ..live import Live, eventually, serving
from ..tenant import CONVERSATION, HELD, KEYRING, PATH, READ_ONLY, Tenant, batch_of, paying
from ..workflows.steps import finish

HERE = Path(__file__).parent
TURN = [("reviewer", "pause"), ("triage", "relay"), ("reviewer", "resume")]
STORIES = {
    "verified": ({"context": {"pull_request": 431}}, PATH),
    "denied": ({}, [("omar", "deny")]),
    "cancelled": ({}, [PATH[0], ("triage", "cancel")]),
    "failed": ({}, [*PATH[:3], ("reviewer", "fail")]),
    "revoked": ({}, [*PATH[:4], ("ana", "revoke")]),
    "held": ({"hold": True}, [PATH[0], ("triage", "offer")]),
    "revised": ({}, [("omar", "request_changes"), ("triage", "revise"), PATH[0]]),
    "rejected": ({}, [PATH[0], ("reviewer", "reject")]),
    "reworked": ({}, [*PATH[:5], ("triage", "rework"), *PATH[1:]]),
    "resolved": ({}, [("triage", "escalate"), ("ana", "resolve")]),
    "conversation": (CONVERSATION, [*PATH[:4], *TURN, *PATH[4:]]),
    "wrong-result": ({"output_schema": {"type": "array"}}, PATH[:5]),
}


async def stories(live):
    """Yields each path's name and workflow id."""
    tenant = live.tenant

    async def made(steps=(), **terms):
        return await finish(live, await live.do(tenant.sign_create(**terms)), steps)

    async def signalled(command, state):
        """Signal the workflow with commands that the API would send straight to the ledger."""
        await live.signal(command)
        return await live.reaches(SimpleNamespace(id=batch_of(command).first.subject), state)

    for name, (terms, steps) in STORIES.items():
        yield name, await made(steps, **terms)
    yield (
        "expired",
        await live.reaches(await made(deadline="3s", bounds={"remind": "1s"}), "expired"),
    )

    silent = await made(PATH[:4], bounds={"lease": "2s", "retries": 1})
    await finish(live, await live.reaches(silent, "offered"), PATH[1:2])
    yield "lapsed", await live.reaches(silent, "escalated")

    idle = await made(PATH[:4], bounds={"idle": "1s"}, **CONVERSATION)
    await live.do(tenant.sign("reviewer", "pause", idle, for_user=True))
    yield "idle", await live.reaches(idle, "expired")

    grant = await tenant.funded(50)
    payer = await made(PATH[:4], parent=grant, authority=paying(20))
    payment = {"amount": "5 USD", "recipients": ["bo@acme.example"]}
    action = await signalled(tenant.sign_reserve(payer, **payment), "reserved")
    await signalled(tenant.sign_for_action("reviewer", "settle", action), "done")
    await live.do(tenant.sign_meter(payer, cost="0.01234 USD"))
    await live.do(tenant.sign_revoke("ana", grant))
    yield "paid-and-revoked-from-above", await live.reaches(payer, "revoked")

    yield "revoked-by-signal", await signalled(tenant.sign_revoke("ana", await made()), "revoked")

    unlucky = await made()
    with patch("handoff_workbench.activities.ledger.commit", side_effect=RuntimeError):
        await live.signal(tenant.sign("omar", "approve", unlucky))
        await eventually(lambda: tenant.refusals(unlucky.id))
    yield "an-unexpected-error", await finish(live, unlucky, [("triage", "cancel")])

    pestered = await made(PATH[:1])
    await live.workflow(pestered).signal("claim", "junk")
    await live.signal(tenant.sign("eve", "claim", pestered))
    yield "junk-and-a-refusal", await finish(live, pestered, PATH[1:2])

    revived = await made(PATH[:1])
    await live.workflow(revived).terminate()
    yield "terminated", await finish(live, revived, PATH[1:2])

    interrupted = await made(PATH[:2])
    await live.workflow(interrupted).cancel()
    yield "cancelled-in-temporal", await live.reaches(interrupted, "escalated")

    overtaken = await made()
    overtaken = await tenant.accepted(tenant.sign("omar", "approve", overtaken))
    yield "behind-the-ledger", await finish(live, overtaken, PATH[1:2])

    stillborn = await live.signal(tenant.sign_create(authority=READ_ONLY | {"depth": 9}))
    with suppress(WorkflowFailureError):
        await stillborn.result()
    yield "no-valid-create", stillborn

    judged = await made(reason="large")
    await tenant.set_policy(
        handoffs={"name": "small", "when": {"reason": "large"}, "deny": "Too large"}
    )
    yield "judged-anew", await live.reaches(judged, "denied")


async def histories(live):
    temporal, receiver = live.service.outside, Receiver()
    names = {each.id: name async for name, each in stories(live)}
    await receiver.up()
    await live.client("admin").set_destination("desk", "webhook", receiver.url())
    await receiver.has(1)
    await asyncio.sleep(2)  # for the last tasks, and for Temporal's list
    await receiver.down()
    runs = sorted([each async for each in temporal.list_workflows()], key=lambda it: it.start_time)
    seen = Counter()
    for run in runs:
        seen[name := names.get(run.id, "notice")] += 1
        history = await temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        for event in history.events:
            anonymise(event)
        yield f"{name}-{seen[name]}", run.id, history


def anonymise(message):
    """Takes out what names this machine, none of which a replay reads."""
    for field, value in message.ListFields():
        if field.name in ("identity", "stack_trace"):
            message.ClearField(field.name)
        elif field.name == "normal_name":
            message.name = "sticky"
        elif isinstance(value, Message):
            anonymise(value)


def golden(history):
    """Derive the expected results from the history itself, not from the code under test."""
    steps, scheduled, ending = [], {}, None

    def field(name, result):
        return json.loads(result.payloads[0].data or "{}").get(name)

    for event in history.events:
        details = event.marker_recorded_event_attributes.details
        if "result" in details:
            steps.append(
                [field("activity_type", details["data"]), field("outcome", details["result"])]
            )
        scheduled[event.event_id] = (
            event.activity_task_scheduled_event_attributes.activity_type.name
        )
        if (done := event.activity_task_completed_event_attributes).result.payloads:
            steps.append([scheduled[done.scheduled_event_id], field("outcome", done.result)])
        if (result := event.workflow_execution_completed_event_attributes.result).payloads:
            ending = field("state", result)
    return {"steps": steps, "ending": ending}


async def record(folder, scratch):
    def store(name, content):
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))

    (folder / "histories").mkdir(parents=True)
    file, results = scratch / "ledger.db", {}
    async with servers.temporal(scratch) as address, serving(address, file) as service:
        tenant = await Tenant.bootstrap(service.deps.ledger, file, "Ed25519")
        live = Live(service, tenant, scratch / "home")
        async with live.stack:
            async for name, workflow_id, history in histories(live):
                store(f"histories/{name}.json", history.to_json().encode())
                results[name] = {"id": workflow_id} | golden(history)
        await tenant.ledger.write(audit_log.sequence, tenant.name, KEYRING)
        bundle = await tenant.export(await tenant.get(results["verified-1"]["id"]), full=True)
        store("bundle.json", bundle.text().encode())
        with closing(sqlite3.connect(file)) as db:
            store("ledger.sql", "\n".join(db.iterdump()).encode())
            handoffs = dict(db.execute("SELECT id, state FROM handoffs"))
    facts = {
        "trust": tenant.trust.plain(),
        "throwaway_service_keys": [to_base64url(key.seeds) for key in HELD.values()],
        "handoffs": handoffs,
        "histories": results,
    }
    (folder / "golden.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(record(HERE / sys.argv[1], Path(temporary)))
