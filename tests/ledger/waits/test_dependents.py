"""A change to an identity reads only what depends on it."""

import pytest
from alembic import command
from sqlalchemy import insert, select

from handoff_workbench.core.terms.chains import LinkState
from handoff_workbench.ledger import migrations
from handoff_workbench.ledger.db import tables

from ...invariants import one_moment
from ...tenant import paying


async def with_pending_votes(tenant):
    """Return a running handoff, and an action and a handoff with omar's vote, which are pending."""
    large = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}
    await tenant.set_policy(actions=large)
    running = await tenant.started(await tenant.funded(100), "reviewer", paying(50))
    action = await tenant.accepted(tenant.sign_reserve(running, amount="20 USD"))
    await tenant.accepted(tenant.sign_for_action("omar", "approve_action", action))
    await tenant.set_policy(actions=large, handoffs={"name": "two", "approve": {"count": 2}})
    created = await tenant.accepted(tenant.sign("omar", "approve", await tenant.reach("created")))
    assert created.state == "created"
    return running, action, created


def rows(place, table):
    with one_moment(place) as db:
        return set(db.execute(select(table)))


@pytest.mark.on_both_databases
@pytest.mark.parametrize("what", ["key", "identity"])
async def test_a_revocation_parses_and_enqueues_no_unrelated_link(tenant, monkeypatch, what):
    grant = await tenant.funded(100)
    await tenant.started(grant, "reviewer", paying(5))
    theirs, ended = [await tenant.started(grant, "eve", paying(5)) for _ in range(2)]
    await tenant.accepted(tenant.sign("eve", "fail", ended))
    await tenant.run_dispatcher()
    parsed, parse = [], LinkState.model_validate_json
    monkeypatch.setattr(LinkState, "model_validate_json", lambda it: parsed.append(it) or parse(it))
    key = {"public_key": tenant.signers["eve"].key.public.id} if what == "key" else {}
    assert (await tenant.register(tenant.sign_revoke("admin", "eve", **key))).refusal is None
    monkeypatch.undo()
    assert parsed == []
    assert {it.subject for it in rows(tenant.path, tables.outbox_entries)} == {theirs.id}
    await tenant.run_dispatcher()
    assert (await tenant.get(theirs.id)).is_final


@pytest.mark.slow
async def test_the_migration_fills_the_index_on_both_databases(tenant, tmp_path, new_database):
    running, action, created = await with_pending_votes(tenant)
    wanted = rows(tenant.path, tables.dependents)
    assert {it.subject for it in wanted if it.dependency == "vote:omar"} == {action.id, created.id}
    assert (tenant.name, "identity:reviewer", running.id) in wanted
    for place in (tmp_path / "older.db", new_database()):
        with one_moment(place, writing=True) as db:
            command.upgrade(migrations._config(db), "v4")
            for table in (tables.tenants, tables.links, tables.handoffs, tables.actions):
                db.execute(insert(table), [it._asdict() for it in rows(tenant.path, table)])
            command.upgrade(migrations._config(db), "v5")
        assert rows(place, tables.dependents) == wanted
