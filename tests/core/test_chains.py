"""Handoffs under handoffs, and revocation."""

from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.base.errors import InvalidInput, NotVerified
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle_check import check_bundle

from ..tenant import paying


@pytest.fixture
async def chain(tenant):
    """ana grants triage, who hands to reviewer, who hands to eve."""
    grant = await tenant.funded(100)
    top = await tenant.started(grant, "reviewer", paying(50, 2))
    return grant, top, await tenant.started(top, "eve", paying(20, 1))


async def states(tenant, *links):
    await tenant.run_dispatcher()
    return [(await tenant.get(link.id)).state for link in links]


async def test_a_child_names_its_parents_digest_and_claim_and_keeps_its_work_id(tenant, chain):
    _, top, child = chain
    assert (child.packet.parent.digest, child.packet.work) == (top.digest, top.packet.work)
    assert (child.principal, child.packet.sender) == ("ana", "reviewer")
    terms = {"receiver": "eve", "authority": paying(1)}
    for by, parent, code in [
        ("reviewer", top.replace(digest=child.digest), "no_grant"),
        ("reviewer", top.replace(claim=child.claim), "stale_claim"),
        ("reviewer", top.replace(claim=None), "stale_claim"),
        ("triage", top, "no_grant"),
    ]:
        await tenant.refused(tenant.sign_create(by, parent=parent, **terms), code)


async def test_a_child_stays_within_its_parent_and_its_depth(tenant, chain):
    *_, child = chain
    wider = paying(1) | {"allow": {"capabilities": "read", "resources": "**"}}
    for asked in (wider, paying(21), paying(1, depth=1)):
        await tenant.refused(
            tenant.sign_create("eve", parent=child, authority=asked), "exceeds_authority"
        )
    last = await tenant.started(child, "reviewer", paying(1))
    below = tenant.sign_create("reviewer", parent=last, receiver="eve", authority=paying(1))
    assert "can pass nothing on" in str(await tenant.refused(below, "exceeds_authority"))


@pytest.mark.parametrize("state", ["created", "accepted", "completed"])
async def test_only_a_running_handoff_has_children_or_actions(tenant, state):
    parent = await tenant.reach(state, parent=await tenant.funded(100), authority=paying(5, 1))
    child = tenant.sign_create("reviewer", parent=parent, receiver="eve", authority=paying(1))
    await tenant.refused(child, "not_live")
    await tenant.refused(tenant.sign_reserve(parent), "not_live")


async def test_a_receiver_cannot_dodge_approval_with_a_grant(tenant, chain):
    with pytest.raises(InvalidInput, match="must be a grant"):
        tenant.sign_grant("reviewer", "eve", paying(1, expires="1m"), chain[1].delegation)


@pytest.mark.parametrize(
    ("by", "verb"),
    [("reviewer", "complete"), ("reviewer", "fail"), ("triage", "cancel"), ("ana", "revoke")],
)
async def test_a_child_never_outlives_its_parent(tenant, chain, by, verb):
    _, top, child = chain
    waiting = await tenant.accepted(tenant.sign_create("eve", parent=child, authority=paying(1)))
    await tenant.accepted(tenant.sign(by, verb, top))
    # At once, though no worker has told those below.
    code = "revoked" if verb == "revoke" else "not_live"
    await tenant.refused(tenant.sign_reserve(child), code)
    await tenant.refused(tenant.sign("eve", "complete", child), code)
    await tenant.refused(tenant.sign("omar", "approve", waiting), code)
    await tenant.refused(tenant.sign_create("eve", parent=child, authority=paying(1)), code)
    assert await states(tenant, child, waiting) == ["revoked", "revoked"]
    assert f"since {top.id} is" in str((await tenant.get(waiting.id)).last)


async def test_a_parents_deadline_binds_its_children_before_its_timer_fires(tenant):
    grant = await tenant.funded(100)
    top = await tenant.reach("started", parent=grant, authority=paying(50, 1), deadline="10m")
    child = await tenant.started(top, "eve", paying(20))
    tenant.ahead = timedelta(minutes=11)
    await tenant.refused(tenant.sign_reserve(child), "not_live")
    await tenant.tick(top)
    assert await states(tenant, top, child) == ["expired", "revoked"]


async def test_only_those_above_or_an_admin_revoke(tenant, chain):
    grant, top, child = chain
    for by, what, code in [
        ("eve", child, "not_allowed"),
        ("eve", top, "not_allowed"),
        ("omar", child, "not_allowed"),
        ("reviewer", grant, "not_found"),
        ("triage", grant, "not_allowed"),
        ("ana", "triage", "not_allowed"),
        ("admin", "admin", "not_allowed"),
    ]:
        await tenant.refused(tenant.sign_revoke(by, what), code)
    assert (await tenant.accepted(tenant.sign_revoke("triage", child))).state == "revoked"
    assert await states(tenant, grant, top) == ["live", "started"]


async def test_revoking_a_grant_reaches_grants_and_handoffs_below(tenant, chain):
    grant, *handoffs = chain
    await tenant.set_policy(handoffs={"name": "on", "when": {"receiver": "eve"}, "allow": True})
    below = await tenant.grant("triage", "eve", paying(5), grant)
    await tenant.accepted(tenant.sign_revoke("ana", await tenant.get(grant.terms.parent.id)))
    await tenant.refused(tenant.sign_reserve(below), "revoked")
    assert await states(tenant, grant, below, *handoffs) == ["revoked"] * 4


async def test_revoking_an_identity_stops_what_it_holds_and_all_below(tenant, chain):
    grant, top, child = chain
    await tenant.accepted(tenant.sign_revoke("admin", "reviewer"))
    await tenant.refused(tenant.sign("reviewer", "complete", top), "revoked")
    assert (
        "admin revoked it" in (await tenant.refused(tenant.sign_reserve(child), "revoked")).detail
    )
    await tenant.refused(tenant.sign_create(parent=grant, authority=paying(1)), "revoked")
    assert await states(tenant, grant, top, child) == ["live", "revoked", "revoked"]


@pytest.mark.parametrize(
    ("holder", "expected"),
    [
        ("eve", ["live", "started", "revoked"]),  # it claimed the child
        ("omar", ["live", "revoked", "revoked"]),  # it approved both
        ("ana", ["revoked"] * 3),  # it signed the grant
        ("pia", ["live", "started", "started"]),
    ],
)
async def test_revoking_a_key_stops_what_it_signed_approved_or_claimed(
    tenant, chain, holder, expected
):
    key = tenant.signers[holder].key.public.id
    await tenant.refused(tenant.sign_revoke("reviewer", holder, public_key=key), "not_allowed")
    await tenant.accepted(tenant.sign_revoke(holder, holder, public_key=key))
    assert await states(tenant, *chain) == expected


async def test_a_revoked_identitys_approvals_hold_until_its_key_is_revoked_too(tenant, chain):
    await tenant.accepted(tenant.sign_revoke("admin", "omar"))
    assert await states(tenant, *chain) == ["live", "started", "started"]
    await tenant.accepted(
        tenant.sign_revoke("admin", "omar", public_key=tenant.signers["omar"].key.public.id)
    )
    assert await states(tenant, *chain) == ["live", "revoked", "revoked"]


async def test_an_identity_goes_on_with_its_other_key(tenant):
    lost, spare = (Signer(tenant.name, "kim", PrivateKey.generate()) for _ in "12")
    kim = {"name": "kim", "kind": "person", "roles": ["admin", "approver"]}
    await tenant.by_admin("enrol", identity=kim | {"keys": [lost.key.public, spare.key.public]})
    tenant.signers["kim"] = spare
    await tenant.accepted(tenant.sign_revoke("kim", "kim", public_key=lost.key.public.id))
    await tenant.refused(
        tenant.sign_revoke("kim", "kim", public_key=spare.key.public.id), "not_allowed"
    )
    handoff = await tenant.reach("created")
    await tenant.refused(tenant.sign(lost, "approve", handoff), "revoked")
    assert (await tenant.accepted(tenant.sign(spare, "approve", handoff))).state == "offered"


async def test_a_bundle_cannot_leave_out_why_a_child_was_stopped_or_what_it_rests_on(tenant, chain):
    _, top, child = chain
    await tenant.accepted(tenant.sign_revoke("ana", top))
    await tenant.run_dispatcher()
    bundle = await tenant.bundle(child)
    verified = check_bundle(bundle, tenant.trust)
    assert [link.holder for link in verified.chain] == ["ana", "triage", "reviewer", "eve"]
    for left_out in ("revoked", "started", "approved"):
        kept = tuple(
            e
            for e in bundle.entries
            if (e.events[0].subject, e.events[0].fact.type) != (top.id, left_out)
        )
        with pytest.raises(NotVerified):
            check_bundle(await tenant.sealed(bundle.replace(entries=kept)), tenant.trust)
