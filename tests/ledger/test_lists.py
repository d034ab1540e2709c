"""Lists are merged from one index for each state."""

import pytest
from sqlalchemy import event

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.protocol.commands import Signed
from handoff_workbench.ledger import lookups, read
from handoff_workbench.ledger.read import Paging


def reader(db, tenant, name):
    key = tenant.signers[name].key.public.id
    token = Signed(tenant=tenant.name, signer=name, signer_key=key, valid_until=now())
    return read.Reader(token, lookups.identity(db, tenant.name, name))


@pytest.mark.on_both_databases
async def test_pages_are_in_order_across_states_and_hold_each_once(tenant):
    states = ("offered", "denied", "created", "offered", "started", "created", "denied")
    made = [await tenant.reach(state) for state in states][::-1]

    def listed(db, name, states=(), **equal):
        found, following = [], None
        while True:
            by = reader(db, tenant, name)
            page = read.handoffs.list_handoffs(db, by, Paging(2, following), states, **equal)
            found += [each.id for each in page.items]
            if (following := page.next) is None:
                return found

    every, some = [it.id for it in made], [it.id for it in made if it.state != "created"]
    for name in ("omar", "triage", "reviewer"):
        for equal in ({}, {"sender": "triage"}, {"receiver": "reviewer"}):
            assert await tenant.ledger.read(listed, name, **equal) == every
            wanted = ["denied", "offered", "started", "denied"]
            assert await tenant.ledger.read(listed, name, wanted, **equal) == some
        assert await tenant.ledger.read(listed, name, receiver="triage") == []
    for equal in ({}, {"sender": "triage"}, {"receiver": "reviewer"}):
        assert await tenant.ledger.read(listed, "eve", **equal) == []


@pytest.mark.parametrize(
    ("name", "equal", "index"),
    [
        ("omar", {}, "handoffs_by_state"),
        ("eve", {}, "parties_by_identity"),
        ("omar", {"receiver": "eve"}, "parties_by_identity"),
        ("omar", {"receiver": "group:reviewers"}, "handoffs_by_receiver"),
        *(("eve", {it: "ana"}, f"handoffs_by_{it}") for it in ("owner", "sender", "work")),
    ],
)
async def test_sqlite_reads_a_list_from_the_index_that_fits(tenant, name, equal, index):
    def listing(db, by):
        read.handoffs.list_handoffs(db, by, Paging(50, None), ["offered"], **equal)

    plan = await tenant.ledger.read(first_plan, tenant, name, listing)
    assert index in plan[0]
    assert not any("SCAN" in step or "TEMP" in step for step in plan)


@pytest.mark.parametrize("states", [[], ["done"], ["done", "unknown"]])
async def test_sqlite_finds_a_links_actions_without_reading_the_others(tenant, states):
    def listing(db, by):
        read.actions.list_actions(db, by, Paging(50, None), states, tenant.root_grant.id)

    assert "actions_by_link" in (await tenant.ledger.read(first_plan, tenant, "omar", listing))[0]


def first_plan(db, tenant, name, run_query):
    by, run = reader(db, tenant, name), []
    event.listen(db, "before_cursor_execute", lambda *given: run.append(given[2:4]))
    run_query(db, by)
    statement, parameters = run[0]
    return [row.detail for row in db.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters)]
