"""One budget for a whole tree."""

import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import update
from sqlalchemy.exc import IntegrityError

from handoff_workbench.client._transport.signer import now
from handoff_workbench.ledger.db.tables import budgets

from ..tenant import paying

pytestmark = pytest.mark.on_both_databases


async def test_a_child_takes_its_share_when_created_and_a_revision_adjusts_it(tenant):
    grant = await tenant.funded(100, calls=10)
    child = await tenant.accepted(tenant.sign_create(parent=grant, authority=paying(70, calls=4)))
    assert await tenant.balance(grant) == {"delegated": 70, "left": 30}
    other = tenant.sign_create(parent=grant, authority=paying(40, calls=1))
    assert "40.00 USD asked, 30.00 USD left" in str(await tenant.refused(other, "exceeds_budget"))

    for asked, left in [(paying(100, calls=10, turns=3), {}), (paying(20, calls=1), {"left": 80})]:
        draft = {"parent": grant, "authority": asked}
        child = await tenant.accepted(tenant.sign("triage", "revise", child, draft))
        assert await tenant.balance(grant) == {"delegated": 100 - left.get("left", 0)} | left
    assert await tenant.balance(grant, "calls") == {"delegated": 1, "left": 9}
    assert (await tenant.stored("balances", child.id)).keys() == {"money", "calls"}


async def test_a_grant_takes_its_share_too_and_returns_it_when_it_expires(tenant):
    grant = await tenant.funded(100)
    await tenant.set_policy(handoffs={"name": "any", "allow": True})
    below = await tenant.grant("triage", "eve", paying(60), grant)
    await tenant.refused(tenant.sign_grant("triage", "eve", paying(60), grant), "exceeds_budget")
    await tenant.accepted(tenant.sign_reserve(below, amount="5 USD", timeout=7200))
    tenant.ahead = timedelta(minutes=61)
    await tenant.run_dispatcher()
    assert (await tenant.get(below.id)).state == "expired"
    assert await tenant.balance(grant) == {"delegated": 5, "left": 95}


async def test_only_a_final_state_returns_budget(tenant):
    grant = await tenant.funded(100)
    child = await tenant.started(grant, "reviewer", paying(40))
    paid = await tenant.accepted(tenant.sign_reserve(child, amount="15 USD"))
    await tenant.accepted(
        tenant.sign_for_action("reviewer", "settle", paid, used={"money": "12 USD"})
    )
    completed = await tenant.accepted(tenant.sign("reviewer", "complete", child))
    assert await tenant.balance(grant) == {"delegated": 40, "left": 60}
    await tenant.accepted(tenant.sign("triage", "verify", completed))
    assert await tenant.balance(child) == {"spent": 12, "returned": 28}
    assert await tenant.balance(grant) == {"spent": 12, "left": 88}


async def test_later_releases_go_to_the_nearest_open_ancestor(tenant):
    grant = await tenant.funded(100)
    top = await tenant.started(grant, "reviewer", paying(80, 2))
    middle = await tenant.started(top, "eve", paying(50, 1))
    bottom = await tenant.started(middle, "triage", paying(30))
    first, second = [
        await tenant.accepted(tenant.sign_reserve(bottom, amount="10 USD")) for _ in "12"
    ]

    await tenant.accepted(tenant.sign_revoke("ana", middle))
    assert await tenant.balance(top) == {"delegated": 30, "left": 50}
    await tenant.run_dispatcher()
    assert await tenant.balance(top) == {"delegated": 20, "left": 60}
    await tenant.accepted(tenant.sign_for_action("triage", "settle", first, outcome="not_done"))
    assert await tenant.balance(top) == {"delegated": 10, "left": 70}
    assert await tenant.balance(grant) == {"delegated": 80, "left": 20}

    await tenant.accepted(tenant.sign("reviewer", "fail", top))
    await tenant.accepted(
        tenant.sign_for_action("triage", "settle", second, used={"money": "4 USD"})
    )
    assert await tenant.balance(middle) == {"spent": 4, "returned": 46}
    assert await tenant.balance(grant) == {"spent": 4, "left": 96}


@pytest.mark.parametrize(
    "kinds", [1, 2, 3]
)  # the later kinds take locks that would hide a missing one
async def test_commits_that_race_never_pass_a_cap_together(tenant, kinds):
    """Children, actions and grants all draw on one grant, each in a transaction of its own."""
    grant = await tenant.funded(100, calls=1000)
    await tenant.set_policy(handoffs={"name": "any", "allow": True})
    share = paying(10, calls=1)
    commands = [
        command
        for _ in range(36 // kinds)
        for command in (
            tenant.sign_create(parent=grant, authority=share),
            tenant.sign_reserve(grant, amount="10 USD"),
            tenant.sign_grant("triage", "eve", share, grant),
        )[:kinds]
    ]
    outcomes = [each for (each,) in await asyncio.gather(*map(tenant.send, commands))]
    codes = [each.refusal.code for each in outcomes if each.refusal]
    assert codes == ["exceeds_budget"] * 26
    assert "left" not in await tenant.balance(grant)


async def test_one_idempotency_key_used_in_two_trees_at_once_applies_once(tenant):
    grants = [await tenant.funded(100) for _ in range(6)]
    commands = [tenant.sign_reserve(each, key="pay-1042", amount="5 USD") for each in grants]
    outcomes = [each for (each,) in await asyncio.gather(*map(tenant.send, commands))]
    assert sorted(each.repeat for each in outcomes) == [False, *[True] * 5]


async def test_the_database_itself_refuses_an_overdraft(tenant):
    grant = await tenant.funded(100)
    for change in ({"delegated": budgets.c.delegated + 10_001}, {"spent": budgets.c.spent - 1}):
        overdraw = update(budgets).filter_by(link=grant.id).values(change)
        with pytest.raises(IntegrityError, match="ck_budgets"):
            await tenant.ledger.write(lambda db, statement: db.execute(statement), overdraw)


async def test_a_top_up_comes_out_of_the_parent_and_only_from_above(tenant):
    grant = await tenant.funded(100, calls=5)

    def topping_up(by, **budget):
        return tenant.signers[by].command("top_up", grant=grant.id, budget=budget)

    for command, code in [
        (topping_up("triage", calls=1), "not_allowed"),
        (topping_up("admin", calls=1), "not_allowed"),
        (topping_up("eve", calls=1), "not_found"),
        (topping_up("ana", money="1 EUR"), "not_allowed"),
        (topping_up("ana", turns=1), "not_allowed"),
        (topping_up("ana", calls=0), "malformed"),
        (topping_up("ana", calls=2**53 - 1), "malformed"),
        (topping_up("ana", money="101 USD"), "exceeds_authority"),
    ]:
        await tenant.refused(command, code)
    child = await tenant.started(grant, "reviewer", paying(100, calls=5))
    await tenant.accepted(topping_up("ana", money="60 USD", calls=1))
    assert await tenant.balance(grant) == {"delegated": 100, "left": 60}
    assert await tenant.balance(grant.terms.parent) == {"delegated": 160, "left": 40}
    await tenant.accepted(tenant.sign_reserve(child, amount="1 USD"))  # its link to the grant holds


async def test_a_grant_is_renewed_within_its_parent_while_it_is_live(tenant):
    grant = await tenant.funded(100)

    def renewing(hours):
        until = now() + timedelta(hours=hours)
        return tenant.signers["ana"].command("renew", grant=grant.id, expires=until)

    await tenant.refused(renewing(1), "not_allowed")
    await tenant.refused(renewing(49), "exceeds_authority")
    renewed = await tenant.accepted(renewing(40))
    longer = await tenant.started(renewed, "reviewer", paying(1, expires="30h"))
    tenant.ahead = timedelta(hours=25)
    await tenant.run_dispatcher()
    assert (await tenant.get(longer.id)).state == "started"
    await tenant.accepted(tenant.sign_revoke("ana", grant))
    await tenant.refused(renewing(45), "revoked")
