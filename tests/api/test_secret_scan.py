"""The service scans what a sender did not filter, but only once it knows who signed it."""

from handoff_workbench.api import dry_run
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.protocol.batch import Request

from ..tenant import batch_of
from .test_writes import problem

LEAK = Attachment.salted({"log": "SHOP_TOKEN=q8Zr2LmX0vT5nB7wYc3K"})


def unfiltered(tenant, signer):
    create = batch_of(tenant.sign_create(key="k")).first
    fields = {"handoff": create.handoff, "packet": create.packet.replace(context=LEAK.digest)}
    return create.handoff, Request(commands=(signer.command("create", (LEAK,), "k", **fields),))


async def test_a_context_with_a_secret_is_refused_with_its_place(live):
    _, request = unfiltered(live.tenant, live.tenant.signers["triage"])
    assert "context.log" in await problem(live, request.text(), 400, "malformed")


async def test_a_signal_that_bypasses_the_api_is_scanned_too(live):
    name, request = unfiltered(live.tenant, live.tenant.signers["triage"])
    queue = live.service.deps.settings.task_queue
    start = {"id": name, "task_queue": queue, "start_signal": "create"}
    await live.service.outside.start_workflow(
        "Handoff", **start, start_signal_args=[request.plain()]
    )
    created = await live.do(live.tenant.sign_create(key="k"))  # behind it in the queue
    assert (created.id, created.packet.context) == (name, None)


async def test_a_forged_request_costs_no_scan(live, monkeypatch):
    scanned = []
    monkeypatch.setattr(dry_run, "require_no_secrets", scanned.append)
    _, request = unfiltered(live.tenant, live.tenant.new_signer("triage"))
    await problem(live, request.text(), 401, "unknown_signer")
    assert scanned == []
    await live.do(live.tenant.sign_create())
    assert len(scanned) == 1
