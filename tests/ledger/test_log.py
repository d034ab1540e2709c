"""The audit log in the ledger."""

import asyncio
import threading

import pytest

from handoff_workbench.core.base.encoding import from_base64
from handoff_workbench.core.crypto import merkle
from handoff_workbench.core.evidence.checkpoint import leaf_of, open_checkpoint
from handoff_workbench.ledger import audit_log, read
from handoff_workbench.ledger.write.commit import commit

from ..live import eventually
from ..tenant import KEYRING, SERVICE


async def checkpoint_of(tenant):
    await tenant.ledger.write(audit_log.sequence, tenant.name, KEYRING)
    note = (await tenant.ledger.read(audit_log.latest_checkpoint, tenant.name)).note
    return open_checkpoint(note, tenant.trust.origin, [SERVICE.public])


async def logged(tenant):
    page = await tenant.ledger.read(read.audit.entries, await tenant.reader(), 0, 10**6, False)
    return [event for entry in page.entries for event in entry.events]


@pytest.mark.on_both_databases
async def test_its_proofs_verify_at_every_size_up_to_300(tenant):
    signed = [await checkpoint_of(tenant)]
    while signed[-1].size < 300:
        await tenant.register(
            tenant.signers["eve"].command("report_change", source="eve/x", revision="1")
        )
        signed.append(await checkpoint_of(tenant))
    leaves, tree = [leaf_of(each.hash) for each in await logged(tenant)], merkle.Frontier()
    roots = {size: tree.append(leaf) and tree.root for size, leaf in enumerate(leaves, start=1)}
    assert all(roots[each.size] == each.root for each in signed)
    for size, root in roots.items():
        places = sorted({0, size // 3, size - 1})
        paths = [
            merkle.consistency_path(size, 300),
            *(merkle.inclusion_path(n, size) for n in places),
        ]
        proofs = await tenant.ledger.read(audit_log.proofs, tenant.name, paths)
        grown, *included = (list(map(from_base64, each)) for each in proofs)
        merkle.verify_consistency(size, root, 300, roots[300], grown)
        for n, proof in zip(places, included, strict=True):
            merkle.verify_inclusion(leaves[n], n, size, proof, root)


@pytest.mark.parametrize("database", ["postgresql"])
async def test_a_slow_commit_holds_up_neither_other_handoffs_nor_the_log_and_is_not_skipped(tenant):
    slow, quick = await tenant.reach("created"), await tenant.reach("created")
    arguments = await tenant.commit_arguments(tenant.sign("omar", "approve", slow))
    appended, release = threading.Event(), threading.Event()

    def linger(db):
        commit(db, *arguments)
        appended.set()
        assert release.wait(60)

    lingering = asyncio.ensure_future(tenant.ledger.write(linger))
    try:
        await asyncio.to_thread(appended.wait, 60)
        await tenant.accepted(tenant.sign("omar", "approve", quick))
        cursor = (await checkpoint_of(tenant)).size
        assert (await logged(tenant))[-1].subject == quick.id
    finally:
        release.set()
    await lingering
    await checkpoint_of(tenant)
    streamed, _ = await tenant.ledger.read(
        read.handoffs.events_after, await tenant.reader(), cursor, 9
    )
    assert [each.event.subject for each in streamed] == [slow.id] * 2


@pytest.mark.on_both_databases
async def test_the_worker_adds_each_commit_without_being_asked(live):
    tenant = live.tenant
    handoff = await tenant.reach("offered")

    async def caught_up():
        return not await tenant.ledger.read(audit_log.lagging_tenants, tenant.name)

    await eventually(caught_up)
    events = await logged(tenant)
    assert (await tenant.ledger.read(audit_log.latest_checkpoint, tenant.name)).size == len(events)
    assert events[-1].hash == handoff.head
