"""After `erase`, data is gone from the real files, or the reply says where it still is."""

import asyncio
import secrets
import sqlite3
from base64 import b64encode
from contextlib import closing
from datetime import timedelta

import pytest
from pydantic import SecretStr
from sqlalchemy import Connection

from handoff_workbench.client import Refused, guarded
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.ledger.db import tables
from handoff_workbench.ledger.write.refusal_log import refusals_of

from ..invariants import record_of
from ..live import eventually, serving
from ..programs import run, run_json
from ..tenant import batch_of, paying

pytestmark = pytest.mark.slow


@guarded("pay", amount="{amount} USD", recipients="bo@acme.example")
async def pay(note, amount=1):
    return f"paid for {note}"


@pytest.fixture
def secret():
    return f"patient-{secrets.randbelow(10**9):09}"


@pytest.fixture
async def grant(live):
    large = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}
    await live.tenant.set_policy(handoffs={"name": "all", "allow": True}, actions=large)
    return await live.tenant.funded(1000)


def on_disk(live, secret):
    files = live.tenant.path.parent.glob("ledger.db*")
    # By another process: closing a file here would drop this process's SQLite locks on it.
    found = run(f"cat {' '.join(map(str, files))} | grep -ac {secret} || true")
    return found.stdout.strip() != "0"


def stored(live, secret):
    return secret in str(record_of(live.tenant.path, live.tenant.name))


def places(remaining):
    return {each.where: each for each in remaining}


def settling(tenant, by, action, content):
    result = Attachment.salted(content)
    return tenant.sign_for_action(by, "settle", action, attachments=(result,), result=result.digest)


def reporting(tenant, by, link, secret, at):
    read = {"at": at.isoformat(), "capability": "read", "resources": [f"shop://acme/{secret}"]}
    calls = Attachment.salted({"calls": [read]})
    return tenant.signers[by].command("report", (calls,), link=link.id, calls=calls.digest, count=1)


@pytest.mark.on_both_databases
async def test_a_tool_that_returns_after_the_erasure_settles_and_stores_nothing(
    live, grant, secret, database
):
    tenant, admin = live.tenant, live.client("admin")
    sent = await live.client("triage").delegate(
        to="eve", goal="Pay", authority=paying(50), parent=grant.id, context=secret
    )
    taken = await live.client("eve").get(sent.id)
    for step in (taken.claim, taken.accept, taken.start):
        await step()
    action = await live.do(tenant.sign_reserve(taken.status, amount="5 USD"))
    await sent.cancel()
    await live.workflow(sent).result()

    left = places(await admin.erase(sent.id, "Asked for"))
    assert set(left) == ({"postgresql"} if database == "postgresql" else set())

    settle = settling(tenant, "eve", action, secret)
    assert (await live.do(settle)).state == "done"
    assert (await live.post(reporting(tenant, "eve", sent, secret, now()))).status_code == 200
    assert (await live.post(settle)).json()["outcomes"][0]["repeat"]
    assert not stored(live, secret)
    assert database == "postgresql" or not on_disk(live, secret)
    assert secret.encode() not in b"".join(
        event.SerializeToString() for event in (await live.workflow(sent).fetch_history()).events
    )
    rows = record_of(tenant.path, tenant.name)["commands"]
    assert [" " in row.fingerprint for row in rows if row.digest == settle.envelope.digest] == [
        False
    ]
    assert (await tenant.balance(sent))["spent"] == 5


@pytest.mark.parametrize("way", ["signal", "input", "earlier run"])
async def test_temporal_is_reported_if_attachments_were_sent_straight_to_it(live, secret, way):
    tenant, creating = live.tenant, live.tenant.sign_create(context=secret)
    if way == "input":
        batch, queue = batch_of(creating), live.service.deps.settings.task_queue
        workflow = await live.service.outside.start_workflow(
            "Handoff", batch.request.plain(), id=batch.first.routing_key, task_queue=queue
        )
    else:
        workflow = await live.signal(creating)
    handoff = await live.reaches(workflow, "created")
    if way == "earlier run":
        await workflow.terminate()
        query = f"WorkflowId = '{handoff.id}'"
        await eventually(lambda: anext(live.service.outside.list_workflows(query), None))
    await live.do(tenant.sign("triage", "cancel", handoff))
    await live.workflow(handoff).result()

    (left,) = await live.client("admin").erase(handoff.id, "Asked for")
    assert (left.where, left.ids) == ("temporal", (handoff.id,))
    assert left.detail.startswith("Temporal's history keeps a copy")
    assert timedelta(hours=23) < left.until - now() <= timedelta(hours=24)


async def test_encrypted_history_is_read_or_is_reported_as_unreadable(service, tmp_path, secret):
    keys = SecretStr(b64encode(secrets.token_bytes(32)).decode())
    place = tmp_path / "ledger.db"
    async with (
        serving(service.address, place, own_queue=True, payload_keys=keys) as encrypting,
        encrypting.tenant(tmp_path / "home") as live,
        encrypting.another_api(temporal=service.outside) as without_the_key,
    ):
        clean, holding = [await live.do(live.tenant.sign_create(context=secret)) for _ in range(2)]
        request = batch_of(live.tenant.sign("reviewer", "complete", holding)).request
        await encrypting.deps.temporal.get_workflow_handle(holding.id).signal("complete", request)
        for each in (clean, holding):
            await live.do(live.tenant.sign("triage", "cancel", each))

        assert await live.client("admin").erase(clean.id, "Asked for") == ()
        (left,) = await live.client("admin").erase(holding.id, "Asked for")
        assert "history keeps a copy" in left.detail
        (left,) = await live.client("admin", url=without_the_key).erase(clean.id, "Asked for")
        assert "cannot be read" in left.detail


@pytest.mark.on_both_databases
async def test_a_live_grants_actions_are_erased_and_later_ones_are_kept(live, grant, secret):
    tenant, admin, triage = live.tenant, live.client("admin"), live.client("triage")
    async with triage.guard(grant.id):
        await pay(secret)
    running = await live.do(tenant.sign_reserve(grant, amount="2 USD"))
    waiting = await live.do(tenant.sign_reserve(grant, amount="20 USD"))
    child = await triage.delegate(
        to="eve", goal="Pay", authority=paying(5), parent=grant.id, context="the child's"
    )
    earlier = now()

    left = places(await admin.erase(grant.id, "Asked for"))
    assert (left["below"].ids, left["waiting_actions"].ids) == ((child.id,), (waiting.id,))
    assert ("live_grant" in left, "temporal" in left) == (True, False)
    await live.do(settling(tenant, "triage", running, secret))
    assert (await live.post(reporting(tenant, "triage", grant, secret, earlier))).status_code == 200
    assert not stored(live, secret)

    asked = await live.client("omar").action(waiting.id)
    await asked.arguments()
    await asked.deny("No")
    with pytest.raises(Refused, match="erased"):
        await asked.arguments()

    async with triage.guard(grant.id):
        await pay("a later note")
    assert stored(live, "paid for a later note")
    await child.cancel()
    await admin.erase(child.id, "Asked for")
    assert "below" not in places(await admin.erase(grant.id, "Asked for"))
    check_export(read_bundle(await admin.export(grant.id, full=True)), tenant.trust)
    await admin.audit(replay=True)


async def test_one_action_is_erased_by_its_id(live, grant, secret):
    admin = live.client("admin")
    async with live.client("triage").guard(grant.id):
        await pay("another note")
        await pay(secret)
    newest = await anext(admin.actions(under=grant.id))
    waiting = await live.do(live.tenant.sign_reserve(grant, amount="20 USD"))
    with pytest.raises(Refused, match="cannot run without its arguments"):
        await admin.erase(waiting.id, "Asked for")
    with pytest.raises(Refused, match="only an admin"):
        await live.client("ana").erase(newest.id, "Asked for")

    assert on_disk(live, secret)
    assert await admin.erase(newest.id, "Asked for") == ()
    assert (on_disk(live, secret), stored(live, "paid for another note")) == (False, True)
    check_export(read_bundle(await admin.export(grant.id, full=True)), live.tenant.trust)


async def test_a_reader_of_the_file_is_reported_and_the_data_goes_when_it_ends(live, grant, secret):
    async with live.client("triage").guard(grant.id):
        await pay(secret)
    erase = ["erase", grant.id, "-m", "Asked for", "--as", "admin"]
    with closing(sqlite3.connect(live.tenant.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM attachments").fetchall()
        output = await asyncio.to_thread(run_json, erase, **live.settings)
        assert "sqlite" in [each["where"] for each in output["remaining"]]
        text = (await asyncio.to_thread(run, erase, **live.settings)).stdout
        assert "Not gone yet:\n" in text
        assert "Another program is reading" in text
        assert on_disk(live, secret)
        reader.execute("COMMIT")

        async def gone():
            return not on_disk(live, secret)

        await eventually(gone)


async def test_the_details_of_refused_calls_are_erased_and_the_refusals_stay_final(
    live, grant, secret
):
    refused = live.tenant.sign_reserve(
        grant, capability="read", resources=[f"shop://else/{secret}"]
    )
    assert secret in (await live.post(refused)).text
    await live.client("admin").erase(grant.id, "Asked for")
    assert not on_disk(live, secret)
    assert (await live.post(refused)).json()["code"] == "exceeds_authority"


@pytest.mark.on_both_databases
async def test_the_refusals_under_other_links_keep_their_details(live, grant, secret):
    other = await live.tenant.funded(1000)
    refused = live.tenant.sign_reserve(
        other, capability="read", resources=[f"shop://else/{secret}"]
    )
    await live.post(refused)
    await live.client("admin").erase(grant.id, "Asked for")
    assert secret in (await live.post(refused)).text
    (logged,) = await live.tenant.ledger.read(refusals_of, live.tenant.name, "")
    assert secret in logged.text()


async def test_a_refusal_that_was_stored_without_its_link_is_erased_with_any(live, grant, secret):
    refused = live.tenant.sign_reserve(
        grant, capability="read", resources=[f"shop://else/{secret}"]
    )
    await live.post(refused)
    for table in (tables.answers, tables.refusals):  # as the migration leaves them
        await live.tenant.ledger.write(Connection.execute, table.update().values(venue=None))
    await live.client("admin").erase(grant.id, "Asked for")
    assert not on_disk(live, secret)


async def test_a_payment_is_not_made_again_once_it_is_erased(live, grant, secret):
    paid = []

    @guarded("pay", amount="1 USD", recipients="bo@acme.example", key="{order}")
    async def refund(order):
        paid.append(order)

    async with live.client("triage").guard(grant.id):
        await refund(secret)
    await live.client("admin").erase(grant.id, "Asked for")
    async with live.client("triage").guard(grant.id):
        with pytest.raises(Refused, match="erased"):
            await refund(secret)
    assert (paid, on_disk(live, secret)) == ([secret], False)
