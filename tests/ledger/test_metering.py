"""Model use is charged exactly to its own link, and what no budget covers is kept as excess."""

import asyncio

import pytest

from handoff_workbench.core.base import limits
from handoff_workbench.core.evidence.bundle_check import check_export

from ..tenant import paying

pytestmark = pytest.mark.on_both_databases


async def shown(tenant, link, counter="money"):
    return (await tenant.stored("balances", link.id))[counter].format_parts()


async def meter(tenant, link, *use, **more):
    await tenant.accepted(tenant.sign_meter(link, *use, **more))


async def cancel(tenant, handoff):
    await tenant.accepted(tenant.sign(handoff.packet.sender, "cancel", handoff))


@pytest.mark.parametrize("counter", ["tokens", "Tokens", "token"])
async def test_use_is_charged_once_to_tokens_and_money_and_is_no_call(tenant, counter):
    grant = await tenant.funded(1, calls=5, **{counter: 100})
    for _ in range(2):
        await meter(tenant, grant, 30, "0.01012375 USD", key="first")
    await meter(tenant, grant, 5, "3 EUR")
    assert await shown(tenant, grant, counter) == {"spent": "35", "left": "65"}
    assert await shown(tenant, grant) == {"spent": "0.01012375", "left": "0.98987625"}
    assert await shown(tenant, grant, "calls") == {"left": "5"}


async def test_the_remainders_of_many_handoffs_add_up_exactly_in_their_grant(tenant):
    grant = await tenant.funded(1)
    children = [await tenant.started(grant, "reviewer", paying("0.05")) for _ in range(8)]
    await asyncio.gather(*(meter(tenant, each, 0, "0.0025 USD") for each in children))
    own = (meter(tenant, grant, 0, "0.00375 USD") for _ in children)
    await asyncio.gather(*(cancel(tenant, each) for each in children), *own)
    assert await shown(tenant, grant) == {"spent": "0.05", "left": "0.95"}
    assert await shown(tenant, children[0]) == {"spent": "0.0025", "returned": "0.0475"}


async def test_concurrent_use_beyond_the_budget_is_excess_that_no_ancestor_pays(tenant):
    grant = await tenant.funded(1, tokens=1000)
    child = await tenant.started(grant, "reviewer", paying("0.02", tokens=100))
    await asyncio.gather(*(meter(tenant, child, 30, "0.0033 USD") for _ in range(10)))
    assert await shown(tenant, child, "tokens") == {"spent": "100", "excess": "200"}
    completed = await tenant.accepted(tenant.sign("reviewer", "complete", child))
    await tenant.accepted(tenant.sign("triage", "verify", completed))
    assert await shown(tenant, grant) == {"spent": "0.02", "left": "0.98", "excess": "0.013"}

    checked = check_export(await tenant.export(child, tree=True), tenant.trust)
    spend = checked.receipts[child.id].below.spend
    assert (spend["tokens"].excess, spend["money"].excess_remainder) == (200, 3 * 10**11)


async def test_use_after_a_revocation_is_recorded_up_to_the_nearest_open_link(tenant):
    grant = await tenant.funded(1)
    parent = await tenant.started(grant, "reviewer", paying("0.50", 1))
    child = await tenant.started(parent, "eve", paying("0.10"))
    for each in (parent, child):
        await meter(tenant, each, 0, "0.007 USD")
    await tenant.accepted(tenant.sign_revoke("ana", parent))
    await tenant.run_dispatcher()
    await meter(tenant, child, 0, "0.009 USD")
    assert await shown(tenant, parent) == {"spent": "0.014", "returned": "0.486", "excess": "0.009"}
    assert await shown(tenant, grant) == {"spent": "0.014", "left": "0.986", "excess": "0.009"}


async def test_a_cent_that_is_partly_spent_cannot_be_reserved(tenant):
    grant = await tenant.funded(1)
    await meter(tenant, grant, 0, "0.0001 USD")
    refusal = await tenant.refused(tenant.sign_reserve(grant, amount="1 USD"), "exceeds_budget")
    assert "1.00 USD asked, 0.9999 USD left" in str(refusal)
    await tenant.accepted(tenant.sign_reserve(grant, amount="0.99 USD"))


async def test_only_a_holder_that_has_started_can_be_charged(tenant):
    grant = await tenant.funded(1)
    terms = {"parent": grant, "authority": paying(1)}
    offered = await tenant.reach("offered", **terms)
    await tenant.refused(tenant.sign_meter(offered, 1), "not_allowed")
    claimed = await tenant.accepted(tenant.sign("reviewer", "claim", offered))
    await tenant.refused(tenant.sign_meter(claimed, 1), "not_live")
    await tenant.refused(tenant.sign_meter(grant, 1, by="eve"), "no_grant")


async def test_a_bundle_without_the_children_that_held_the_budget_still_verifies(tenant):
    grant = await tenant.funded(1)
    child = await tenant.started(grant, "reviewer", paying("0.60"))
    await meter(tenant, grant, 0, "0.70 USD")
    await cancel(tenant, child)
    await tenant.accepted(tenant.sign_reserve(grant, amount="0.60 USD"))
    for tree in (False, True):
        bundle = check_export(await tenant.export(grant, tree=tree), tenant.trust).bundle
        assert "metered" in [each.fact.type for each in bundle.events]


async def test_absurd_use_does_not_keep_a_receipt_from_being_signed(tenant):
    child = await tenant.started(await tenant.funded(1, tokens=9), "reviewer", paying(1, tokens=9))
    for _ in range(2):
        await meter(tenant, child, limits.LARGEST_INTEGER)
    completed = await tenant.accepted(tenant.sign("reviewer", "complete", child))
    assert (await tenant.accepted(tenant.sign("triage", "verify", completed))).state == "verified"
