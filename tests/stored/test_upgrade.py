"""A home that release 0.1.0 left with open workflows, under today's `handoff up`."""

import asyncio
import json
import tarfile
from contextlib import closing
from types import SimpleNamespace

import pytest
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client as TemporalClient
from temporalio.worker import Worker

from handoff_workbench.client._local.home import Home
from handoff_workbench.client._local.key_files import read_key
from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.state.lifecycle import OPEN
from handoff_workbench.integrations.temporal import HandoffActivities
from handoff_workbench.ledger import Ledger, LedgerError, lookups
from handoff_workbench.service.bootstrap import ServiceFiles, load_tenant
from handoff_workbench.service.temporal_server import temporal_server
from handoff_workbench.worker import upgrade
from handoff_workbench.worker.upgrade import Upgrade

from ..integrations.their_workflows import Plain
from ..invariants import check_invariants
from ..live import Live, eventually
from ..programs import up
from ..tenant import PATH, Tenant
from ..workflows.steps import finish
from .record import HERE

pytestmark = pytest.mark.slow

HANDOFFS = json.loads((HERE / "v1_home/handoffs.json").read_text())
ENDINGS = {
    "created": (PATH[1:], "verified"),  # its approval is sent while no worker runs
    "changes_requested": ([("triage", "cancel")], "cancelled"),
    "approved": ([("triage", "offer"), *PATH[1:]], "verified"),
    "offered": (PATH[1:], "verified"),
    "rejected": ([("ana", "revoke")], "revoked"),
    "claimed": (PATH[2:], "verified"),
    "accepted": ([("triage", "cancel")], "cancelled"),  # Temporal has a cancellation for it
    "started": (PATH[5:], "verified"),  # its result is sent behind more than a reset can copy
    "completed": (PATH[5:], "verified"),
    "lapsed": ([("triage", "cancel")], "cancelled"),
    "escalated": ([("ana", "resolve"), ("triage", "cancel")], "cancelled"),
    "paid-and-pestered": (PATH[4:], "verified"),
    "with-a-parent": (PATH[:5], "verified"),  # by its parent
    "past-its-deadline": ([], "expired"),
    "past-its-lease": ([("triage", "cancel")], "cancelled"),
    "stopped-in-its-commit": (PATH[1:], "verified"),
}
MOVED_ON = {
    "created": "offered",
    "accepted": "escalated",
    "started": "completed",
    "past-its-deadline": "expired",
    "past-its-lease": "lapsed",
}


@pytest.fixture
async def old(tmp_path):
    """The stored home's tenant."""
    home = Home(tmp_path / "home")
    with tarfile.open(HERE / "v1_home/home.tar.gz") as archive:
        archive.extractall(home.path, filter="data")
    files = ServiceFiles(home)
    with closing(Ledger(place := files.folder / "ledger.db")) as ledger:
        tenant = Tenant(ledger, place)
        tenant.name, keyring = await load_tenant(files, ledger)
        tenant.trust, tenant.folder = await ledger.read(lookups.trust, tenant.name), files.folder
        for name in tenant.signers:
            tenant.signers[name] = Signer(tenant.name, name, read_key(home.key_file(name))[1])
        yield tenant
    check_invariants(place, tenant.name, keyring)


async def live_at(tenant, address, url=""):
    deps = SimpleNamespace(settings=SimpleNamespace(task_queue="handoffs"))
    outside = await TemporalClient.connect(address)
    service = SimpleNamespace(url=url, outside=outside, deps=deps)
    return Live(service, tenant, tenant.folder.parent.with_name(f"clients-{len(url)}"))


async def erasures_report_the_old_history(live, handoff):
    async def says(words):
        (left,) = await live.client("admin").erase(handoff.id, "Asked for")
        return words in left.detail

    assert await says("history keeps a copy")
    temporal = live.service.outside
    async for run in temporal.list_workflows(f"WorkflowId = '{handoff.id}'"):
        which = {"workflow_id": run.id, "run_id": run.run_id}
        request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=which)
        await temporal.workflow_service.delete_workflow_execution(request)
    await eventually(lambda: says("has deleted its history"))


async def test_workflows_that_were_open_in_every_state_go_on_to_their_end(
    old, temporal_binary, capfd
):
    before = {name: await old.get(handoff) for name, handoff in HANDOFFS.items()}
    assert {each.state for each in before.values()} == set(OPEN) - {"paused"}  # not in 0.1.0
    refusals = await old.refusals(HANDOFFS["paid-and-pestered"])

    async with temporal_server(temporal_binary, old.folder, ui=False) as alone:
        live = await live_at(old, alone.address)
        async with live.stack:
            await live.signal(old.sign("omar", "approve", before["created"]))
            await live.workflow(before["accepted"]).cancel()
            for _ in range(10):
                await live.workflow(before["started"]).signal("junk", "x" * 500_000)
            await live.signal(old.sign("reviewer", "complete", before["started"]))

    with up():
        local = Home(old.folder.parent).local()
        live = await live_at(old, local.temporal_address, local.url)
        temporal, signing = live.service.outside, HandoffActivities(live.client("triage")).all
        platform = Worker(temporal, task_queue="platform", workflows=[Plain], activities=signing)
        async with live.stack, platform, asyncio.timeout(150):
            for name, (steps, ending) in ENDINGS.items():
                handoff = before[name]
                if name in MOVED_ON:
                    handoff = await live.reaches(handoff, MOVED_ON[name])
                await finish(live, handoff, steps)  # stale, if an old signal had applied again
                assert (await live.workflow(handoff).result())["state"] == ending, name

            parent = temporal.get_workflow_handle("parent")
            assert (await parent.result())["output"] == {"vulnerable": 2}
            assert any(
                event.HasField("child_workflow_execution_completed_event_attributes")
                for event in (await parent.fetch_history()).events
            )
            await erasures_report_the_old_history(live, before["completed"])
            await live.client("audrey").audit(replay=True)

    assert await old.refusals(HANDOFFS["paid-and-pestered"]) == refusals
    assert (await old.balance(before["paid-and-pestered"]))["spent"] == 5
    assert "ondeterminism" not in capfd.readouterr().err


async def test_workers_that_start_together_lose_no_signal_and_reset_nothing_later(
    old, temporal_binary
):
    async with temporal_server(temporal_binary, old.folder, ui=False) as server:
        temporal = await TemporalClient.connect(server.address)
        workflows = [temporal.get_workflow_handle(each) for each in HANDOFFS.values()]

        async def current_runs():
            return {(await each.describe()).run_id for each in workflows}

        async def one_pass():
            await Upgrade(temporal, "handoffs", old.ledger).reset_all()

        released, sent = await current_runs(), 0
        passes = asyncio.gather(one_pass(), one_pass(), one_pass())
        while not passes.done():
            await asyncio.gather(*(each.signal("meanwhile") for each in workflows))
            sent += 1
        await passes
        resumed = await current_runs()
        assert resumed.isdisjoint(released)
        for each in workflows:
            events = (await each.fetch_history()).events
            names = [it.workflow_execution_signaled_event_attributes.signal_name for it in events]
            assert names.count("meanwhile") == sent
        await one_pass()
        assert await current_runs() == resumed


async def test_an_upgrade_waits_out_an_outage_and_then_ends(old, temporal_binary, monkeypatch):
    outage, read = [LedgerError("It is down.")] * 3, old.ledger.read

    async def after_the_outage(*arguments):
        if outage:
            raise outage.pop()
        return await read(*arguments)

    monkeypatch.setattr(old.ledger, "read", after_the_outage)
    monkeypatch.setattr(upgrade, "_FIRST_PAUSE", 0.1)
    monkeypatch.setattr(upgrade, "_LONGEST_PAUSE", 0.2)
    async with temporal_server(temporal_binary, old.folder, ui=False) as server:
        temporal = await TemporalClient.connect(server.address)
        await asyncio.wait_for(Upgrade(temporal, "handoffs", old.ledger).run(), 60)
        for handoff in HANDOFFS.values():
            events = temporal.get_workflow_handle(handoff).fetch_history_events()
            assert await upgrade.reset_point(events) is None
