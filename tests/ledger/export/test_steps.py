"""An export is read in many short transactions, and is still one record."""

from functools import partial

import pytest
from sqlalchemy import event

from handoff_workbench.client._local import scratch
from handoff_workbench.client._local.scratch import DiskScratch
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.views.selection import Selection
from handoff_workbench.ledger import audit_log
from handoff_workbench.ledger.export import record, steps, subjects
from handoff_workbench.ledger.export.bundle import write_bundle
from handoff_workbench.ledger.export.steps import Reading, Steps

from ...dishonest import pay, revoked_tree
from ...tenant import KEYRING, paying


@pytest.fixture
def shortest_steps(monkeypatch):
    def shorten():
        monkeypatch.setattr(steps, "PAGE", 2)
        monkeypatch.setattr(steps, "STEP_SECONDS", 0)
        monkeypatch.setattr(subjects, "_IDS", 1)
        monkeypatch.setattr(record, "_BLOCK", 8)
        monkeypatch.setattr(scratch, "CACHED", 1)

    return shorten


async def begun(tenant, **selection):
    wanted = {"reader": await tenant.reader(), "selection": Selection.of(selection)}
    work = partial(write_bundle, **wanted, keyring=KEYRING)
    return Steps(Reading(tenant.name, DiskScratch()), work)


def said(bundle):
    """All but the signatures that the service makes anew each time."""
    statements = {name: each.payload for name, each in bundle.statements.items()}
    return bundle.fields() | {"seal": None, "statements": statements}


@pytest.mark.on_both_databases
@pytest.mark.parametrize("busy_from", [1, 30])
async def test_work_between_the_steps_changes_nothing_in_it(tenant, shortest_steps, busy_from):
    top, child, _, unknown = await revoked_tree(tenant)
    running = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
    await pay(tenant, running, 1)
    period = {"until": now().replace(year=2100), "tree": True, "full": True}
    expected = await tenant.export(**period)
    assert set(expected.statements) == {top.id, child.id}
    meanwhile = [
        lambda: tenant.accepted(tenant.sign_for_action("ana", "settle", unknown)),
        lambda: pay(tenant, running, 2),
        lambda: tenant.started(running, "eve", paying(5)),
        lambda: tenant.ledger.write(audit_log.sequence, tenant.name, KEYRING),
        lambda: tenant.send(tenant.sign_meter(child, cost="1 USD")),
        lambda: tenant.accepted(tenant.sign_revoke("ana", running)),
        tenant.set_policy,
    ]

    shortest_steps()
    export, text, count = await begun(tenant, **period), b"", 0
    while not export.is_done:
        text += await tenant.ledger.read(export.advance)
        if (count := count + 1) >= busy_from and meanwhile:
            await meanwhile.pop(0)()
    assert not meanwhile
    assert said(check_export(read_bundle(text), tenant.trust).bundle) == said(expected)


async def hand_on(tenant, parent, money):
    terms = {"parent": parent, "receiver": "eve", "authority": paying(money)}
    await tenant.accepted(tenant.sign_create("reviewer", **terms))


@pytest.mark.parametrize("work", [pay, hand_on])
async def test_no_step_grows_with_the_actions_or_the_children(tenant, shortest_steps, work):
    async def busiest_step(count):
        handoff = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
        for _ in range(count):
            await work(tenant, handoff, 1)
        await tenant.accepted(tenant.sign_revoke("ana", handoff))
        await tenant.ledger.write(audit_log.sequence, tenant.name, KEYRING)
        export, measures = await begun(tenant, link=handoff.id, full=True), []

        def measured(db):
            queries, rows = [], []
            event.listen(db, "before_cursor_execute", lambda *_: queries.append(1))
            driver = db.connection.driver_connection
            driver.row_factory = lambda _, row: rows.extend(row[1:2]) or row  # not bare ids
            export.advance(db)
            driver.row_factory = None
            measures.append((len(queries), len(rows)))

        while not export.is_done:
            await tenant.ledger.read(measured)
        return [max(each) for each in zip(*measures, strict=True)]

    shortest_steps()
    (few_queries, _), (queries, rows) = await busiest_step(2), await busiest_step(20)
    assert queries == few_queries
    assert 0 < rows < 20
