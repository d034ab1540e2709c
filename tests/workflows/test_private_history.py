"""Attachments wait in the ledger, so that Temporal's history holds none."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from handoff_workbench.client import NeedsRework, guarded
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.ledger.db import tables
from handoff_workbench.ledger.write import uploads
from handoff_workbench.scenarios.attempts import tampered

from ..live import eventually
from ..tenant import PATH, batch_of, paying
from .steps import finish, history_of


@guarded("pay", amount="5 USD", recipients="{to}")
async def pay(to, memo):
    return "Zebedee-receipt"


async def waiting(tenant):
    query = select(tables.uploads.c.subject).filter_by(tenant=tenant.name)
    return await tenant.ledger.read(lambda db: db.scalars(query).all())


async def upload(live, command):
    return await live.http.post("/v1/attachments", content=batch_of(command).request.text())


async def test_no_context_result_evidence_or_argument_reaches_temporal(live):
    await live.tenant.funded(100)
    await live.tenant.set_policy(handoffs={"name": "all", "allow": True})
    sent = await live.client("triage").delegate(
        to="reviewer", goal="Tune the xylophone", authority=paying(50), context="Zebedee-context"
    )
    async with (await live.client("reviewer").get(sent.id)).take() as task:
        assert task.context == "Zebedee-context"
        await pay("zebedee@acme.example", "Zebedee-argument")
        with pytest.raises(NeedsRework, match="password"):
            await task.complete({"Zebedee-key": {"password": "hunter2-hunter2"}})
        await task.complete("Zebedee-output", evidence=["Zebedee-evidence"])
    assert (await sent.result()).output == "Zebedee-output"
    await live.workflow(sent).result()
    history = (await history_of(live.workflow(sent))).lower()
    assert (b"xylophone" in history, b"zebedee" in history) == (True, False)
    assert await waiting(live.tenant) == []


async def test_a_result_that_fails_its_inspection_is_kept_nowhere(live):
    handoff = await finish(live, await live.do(live.tenant.sign_create()), PATH[:4])
    output = Attachment.salted({"Zebedee": {"password": "hunter2-hunter2"}})
    named = {"attachments": (output,), "output": output.digest}
    failed = await live.do(live.tenant.sign("reviewer", "complete", handoff, **named))
    assert "password" in failed.feedback

    async def noted():
        history = await history_of(live.workflow(handoff))
        return b"failed its inspection" in history and history

    assert b"Zebedee" not in await eventually(noted)
    assert await waiting(live.tenant) == []


async def test_a_signal_stripped_of_its_attachments_does_not_block_the_whole_command(live):
    tenant = live.tenant
    handoff = await finish(live, await live.do(tenant.sign_create()), PATH[:4])
    complete = tenant.sign("reviewer", "complete", handoff)
    await live.signal(complete.replace(attachments=()))
    (logged,) = await eventually(lambda: tenant.refusals(handoff.id))
    assert (logged.outcome.refusal.code, logged.authentic) == ("bad_attachment", False)
    assert (await live.do(complete)).state == "completed"

    await live.signal(complete.replace(attachments=()))  # as after a lost workflow task
    assert (await finish(live, await tenant.get(handoff.id), PATH[5:])).state == "verified"
    assert await tenant.refusals(handoff.id) == [logged]


@pytest.mark.parametrize("way", ["signal", "post"])
async def test_an_upload_serves_its_command_whichever_way_that_comes(live, way):
    create = live.tenant.sign_create(context="Zebedee")
    assert (await upload(live, create)).status_code == 200
    name = batch_of(create).first.subject
    assert await live.tenant.get(name) is None
    await getattr(live, way)(create.replace(attachments=()))
    await eventually(lambda: live.tenant.get(name))
    assert await (await live.client("triage").get(name)).context() == "Zebedee"
    assert (await upload(live, create)).status_code == 200
    assert await waiting(live.tenant) == []


async def test_only_a_command_that_could_apply_is_kept_as_an_upload(live):
    tenant = live.tenant
    create, other = tenant.sign_create(context="a"), Attachment.salted("b")
    started = await tenant.reach("started")
    expired = tenant.sign("reviewer", "complete", started, valid_until=now() - timedelta(1))
    for command, code in [
        (tampered(create), "bad_signature"),
        (create.replace(attachments=(other,)), "bad_attachment"),
        (expired, "command_expired"),
        (tenant.sign("eve", "complete", started), "wrong_receiver"),
        (tenant.sign_reserve(started), "malformed"),
    ]:
        assert (await upload(live, command)).json()["code"] == code
    assert await waiting(tenant) == []


@pytest.mark.on_both_databases
async def test_an_unused_upload_expires_and_an_erasure_takes_it_at_once(tenant):
    started = await tenant.reach("started")
    for ago in (timedelta(hours=2), timedelta()):
        complete = tenant.sign("reviewer", "complete", started, valid_until=now() - ago)
        await tenant.ledger.write(uploads.save, batch_of(complete))
    await tenant.ledger.write(uploads.drop_expired)
    assert await waiting(tenant) == [started.id]
    await tenant.accepted(tenant.sign("triage", "cancel", started))
    await tenant.by_admin("erase", handoff=started.id, reason="Asked to")
    assert await waiting(tenant) == []


async def test_a_command_whose_upload_was_erased_gets_its_true_refusal(live):
    tenant = live.tenant
    started = await tenant.reach("started")
    complete = tenant.sign("reviewer", "complete", started)
    await upload(live, complete)
    await tenant.accepted(tenant.sign("triage", "cancel", started))
    await tenant.by_admin("erase", handoff=started.id, reason="Asked to")
    await live.signal(complete.replace(attachments=()))
    (logged,) = await eventually(lambda: tenant.refusals(started.id))
    assert (logged.outcome.refusal.code, logged.authentic) == ("stale_version", True)


async def test_a_repeat_uploads_nothing_and_is_still_answered_as_a_repeat(live):
    first, again = (live.tenant.sign_create(key="k", context="Zebedee") for _ in range(2))
    await live.do(first)
    assert (await upload(live, again)).json()["outcomes"][0]["repeat"]
    assert await waiting(live.tenant) == []
    assert (await live.post(again.replace(attachments=()))).json()["outcomes"][0]["repeat"]
