"""Stores a home of release 0.1.0, with a workflow open in each state, as `v1_home/home.tar.gz`.

Run this file with the Python of a checkout of that release, whose code and test helpers it uses.
Its keys are throwaway ones.
"""

import asyncio
import io
import json
import socket
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from temporalio.client import Client as TemporalClient
from temporalio.worker import Worker

from handoff_workbench.activities import LedgerActivities
from handoff_workbench.cli.stack.embedded import embedded
from handoff_workbench.cli.stack.settings import Settings
from handoff_workbench.client.home import Home
from handoff_workbench.client.signer import Signer
from handoff_workbench.integrations.temporal import HandoffActivities
from handoff_workbench.ledger import lookups
from handoff_workbench.tests.integrations.their_workflows import Plain
from handoff_workbench.tests.live import Live, eventually
from handoff_workbench.tests.tenant import MEMBERS, PATH, Tenant, paying
from handoff_workbench.tests.workflows.steps import finish

FOLDER = Path(__file__).parent / "v1_home"
LONG = "36500d"
BOUNDS = dict.fromkeys(("remind", "claim", "lease", "backoff", "escalation"), LONG)
TERMS = {"authority": paying(10, expires="36000d"), "verify_within": "35000d"}
STEPS = {
    "created": [],
    "changes_requested": [("omar", "request_changes")],
    "offered": PATH[:1],
    "rejected": [PATH[0], ("reviewer", "reject")],
    "claimed": PATH[:2],
    "accepted": PATH[:3],
    "started": PATH[:4],
    "completed": PATH[:5],
    "escalated": [("triage", "escalate")],
}


async def enrolled(stack, home):
    footing = stack.footing
    tenant = Tenant(footing.ledger, home.path / "service" / "ledger.db")
    tenant.name = footing.tenant
    tenant.trust = await footing.ledger.read(lookups.trust, tenant.name)
    tenant.signers = {"admin": Signer(tenant.name, "admin", home.ensure_key("admin"))}
    for name, (kind, roles) in MEMBERS.items():
        tenant.signers[name] = newcomer = tenant.stranger(name, "Ed25519")
        await tenant.register(tenant.enrolment("admin", newcomer, kind, roles))
    root = await tenant.grant("admin", "ana", paying(2000, 2, LONG))
    tenant.triages_grant = await tenant.grant("ana", "triage", paying(1000, 1, "36400d"), root)
    outside = await TemporalClient.connect(stack.local.temporal_address)
    service = SimpleNamespace(url=stack.local.url, outside=outside, footing=footing)
    return Live(service, tenant, home.path.parent / "clients")


async def made(live, steps=(), bounds=None, **terms):
    creating = live.tenant.creating(bounds=BOUNDS | (bounds or {}), **TERMS | terms)
    return await finish(live, await live.do(creating), steps)


async def stories(live):
    """Yields each story's name and handoff. Its name is its state, unless it has a hyphen."""
    tenant, temporal = live.tenant, live.service.outside
    for state, steps in STEPS.items():
        yield state, await made(live, steps)
    yield "approved", await made(live, PATH[:1], hold=True)
    yield "lapsed", await live.reaches(await made(live, PATH[:4], {"lease": "2s"}), "lapsed")

    payer = await made(live, PATH[:4])
    payment = {"amount": "5 USD", "recipients": ["bo@acme.example"]}
    paid = await live.do(tenant.reserving(payer, **payment))
    await live.do(tenant.acting("reviewer", "settle", paid))
    await live.workflow(payer).signal("claim", "junk")
    await live.signal(tenant.signing("eve", "complete", payer))
    await eventually(lambda: tenant.refusals(payer.id))
    yield "paid-and-pestered", payer

    signing = HandoffActivities(client := live.client("triage")).all
    async with Worker(temporal, task_queue="platform", workflows=[Plain], activities=signing):
        terms = {"to": "reviewer", "goal": "Review it", "bounds": BOUNDS, "work": "w", **TERMS}
        parent = await temporal.start_workflow(Plain.run, terms, id="parent", task_queue="platform")
        await eventually(lambda: is_waiting_for(parent, "handoff.returned"))
        yield "with-a-parent", await anext(client.handoffs(work="w"))

    yield "past-its-deadline", await made(live, deadline="15s")
    yield "past-its-lease", await made(live, PATH[:4], {"lease": "15s"})

    cut_short, commit = await made(live), LedgerActivities._commit

    async def never_answered(*arguments):
        await commit(*arguments)
        await asyncio.Event().wait()

    with patch.object(LedgerActivities, "_commit", never_answered):
        await live.signal(tenant.signing("omar", "approve", cut_short))
        yield "stopped-in-its-commit", await live.reaches(cut_short, "offered")


async def is_waiting_for(workflow, activity):
    pending = (await workflow.describe()).raw_description.pending_activities
    return any(each.activity_type.name == activity for each in pending)


def anonymise(home):
    """Temporal's server stores the path of its file, and the host's name for its own workers."""
    file, host = home / "service" / "temporal.db", socket.gethostname()
    names = [each.encode() for each in (str(file), f"@{host}@", f"{host}:")]

    def blanked(data):
        for name in names:
            data = data.replace(name, b"x" * len(name))  # a protobuf field keeps its length
        return data

    with closing(sqlite3.connect(file)) as db, db:
        db.create_function("blanked", 1, blanked)
        for table in ("history_node", "cluster_metadata_info"):
            db.execute(f"UPDATE {table} SET data = blanked(data)")
        for table in ("task_queues", "task_queues_v2"):
            db.execute(f"DELETE FROM {table} WHERE instr(task_queue_id, ?)", names[-1:])
    return names


def packed(home):
    names = anonymise(home)
    for name in ("ledger.db", "temporal.db"):
        with closing(sqlite3.connect(home / "service" / name)) as db:
            db.execute("VACUUM")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file in sorted(home.rglob("*")):
            if file.suffix in (".db", ".key") or file.name == "trust.json":
                assert not any(name in file.read_bytes() for name in names), file
                entry = tarfile.TarInfo(str(file.relative_to(home)))
                entry.size, entry.mode = file.stat().st_size, 0o600
                tar.addfile(entry, io.BytesIO(file.read_bytes()))
    return archive.getvalue()


async def record(scratch):
    home, settings = Home(scratch / "home"), Settings.model_construct(port=0)
    with patch("socket.gethostname", lambda: "host"):
        async with embedded(home, settings, "admin", ui=False) as stack:
            live = await enrolled(stack, home)
            async with live.stack:
                handoffs = {name: each.id async for name, each in stories(live)}
    for name in MEMBERS:
        live.home.key_file(name).rename(home.key_file(name))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "home.tar.gz").write_bytes(packed(home.path))
    (FOLDER / "handoffs.json").write_text(json.dumps(handoffs, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(record(Path(temporary)))
