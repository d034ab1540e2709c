"""Reminders, leases, limits and escalation, on a clock that the test controls."""

from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import now

from ..tenant import READ_ONLY, paying

LONG = READ_ONLY | {"expires": "20h"}


async def after(tenant, handoff, **time):
    tenant.ahead += timedelta(**time)
    return await tenant.tick(handoff)


async def restarted(tenant, handoff):
    for verb in ("claim", "accept", "start"):
        handoff = await tenant.accepted(tenant.sign(handoff.packet.receiver, verb, handoff))
    return handoff


async def test_approvers_are_reminded_ever_less_often_and_their_page_stays_good(tenant):
    seen = handoff = await tenant.reach("created", bounds={"remind": "2m"})
    reminded = []
    for minute in (1, 3, 5, 7, 13, 15):
        tenant.ahead = timedelta(minutes=minute)
        before, handoff = handoff, await tenant.tick(handoff)
        reminded += [minute] * (handoff.events - before.events)
    assert reminded == [3, 7, 15]
    assert (handoff.version, handoff.last) == (1, seen.last)
    assert (await tenant.accepted(tenant.sign("omar", "approve", seen))).state == "offered"


@pytest.mark.parametrize(
    ("state", "receiver", "why"),
    [
        ("created", "reviewer", "nobody approved"),
        ("offered", "reviewer", "did not accept"),
        ("claimed", "audrey", "did not accept"),
    ],
)
async def test_when_nobody_takes_it_up_it_goes_to_the_named_person_for_a_time(
    tenant, state, receiver, why
):
    terms = {"receiver": receiver, "arbiter": "pia", "bounds": {"approval": "9m", "claim": "9m"}}
    handoff = await tenant.reach("created" if state == "created" else "offered", **terms)
    handoff = await after(tenant, handoff, minutes=8)
    if state == "claimed":
        handoff = await tenant.accepted(tenant.sign(receiver, "claim", handoff))
    assert handoff.state == state
    escalated = await after(tenant, handoff, minutes=1)
    assert (escalated.state, escalated.owner, why in escalated.last.reason) == (
        "escalated",
        "pia",
        True,
    )
    assert (await after(tenant, escalated, hours=23)).state == "escalated"
    assert (await after(tenant, escalated, hours=1)).state == "expired"


async def test_a_person_has_a_deadline_and_no_lease(tenant):
    handoff = await tenant.reach("offered", receiver="audrey", authority=LONG, bounds={})
    assert (await after(tenant, await restarted(tenant, handoff), hours=19)).state == "started"


@pytest.mark.on_both_databases
async def test_a_lapsed_lease_is_offered_again_with_backoff_a_set_number_of_times(tenant):
    handoff = await tenant.reach("started", bounds={"lease": "2m", "backoff": "1m"})
    for backoff in (60, 120):
        assert (await after(tenant, handoff, seconds=110)).state == "started"
        lapsed = await after(tenant, handoff, seconds=10)
        assert (lapsed.state, lapsed.owner, lapsed.claim) == ("lapsed", "triage", None)
        assert (await after(tenant, lapsed, seconds=backoff - 10)).state == "lapsed"
        handoff = await restarted(tenant, await after(tenant, lapsed, seconds=10))
    escalated = await after(tenant, handoff, minutes=2)
    assert (escalated.owner, escalated.last.reason) == (
        "ana",
        "reviewer was silent for 2m, in each of 3 attempts",
    )


async def test_the_old_holder_and_its_children_are_fenced_out_though_it_runs_again(tenant):
    terms = {
        "parent": await tenant.funded(100),
        "authority": paying(50, 1),
        "bounds": {"lease": "2m"},
    }
    old = await tenant.reach("started", **terms)
    child = await tenant.started(old, "eve", paying(20))
    paid = await tenant.accepted(tenant.sign_reserve(old, amount="5 USD"))
    new = await restarted(
        tenant, await after(tenant, await after(tenant, old, minutes=2), seconds=5)
    )

    beat = tenant.signers["reviewer"].command("heartbeat", link=old.id, claim=old.claim)
    for command, code in [
        (beat, "stale_claim"),
        (tenant.sign_reserve(old), "stale_claim"),
        (tenant.sign("reviewer", "complete", old), "stale_version"),
        (
            tenant.sign_create("reviewer", parent=old, receiver="eve", authority=paying(1)),
            "stale_claim",
        ),
        (tenant.sign_reserve(child), "not_live"),
        (tenant.sign("eve", "complete", child), "not_live"),
    ]:
        await tenant.refused(command, code)
    await tenant.run_dispatcher()
    await tenant.accepted(tenant.sign_for_action("reviewer", "settle", paid))
    assert (await tenant.get(child.id)).state == "revoked"
    assert await tenant.balance(new) == {"spent": 5, "left": 45}


async def test_a_revision_after_a_run_keeps_what_was_used(tenant):
    grant = await tenant.funded(100)
    running = await tenant.reach(
        "started", parent=grant, authority=paying(50), bounds={"lease": "2m"}
    )
    await tenant.accepted(tenant.sign_reserve(running, amount="30 USD"))
    lapsed = await after(tenant, running, minutes=2)

    def revising(authority):
        return tenant.sign("triage", "revise", lapsed, {"parent": grant, "authority": authority})

    await tenant.refused(revising(paying(29)), "exceeds_budget")
    await tenant.refused(revising(paying(50, calls=9)), "not_allowed")
    assert await tenant.balance(await tenant.accepted(revising(paying(31)))) == {
        "unsettled": 30,
        "left": 1,
    }


@pytest.mark.parametrize(
    ("bounds", "by", "verb"),
    [({"bounces": 1}, "reviewer", "reject"), ({"revisions": 1}, "omar", "request_changes")],
)
async def test_work_that_keeps_coming_back_goes_to_a_person(tenant, bounds, by, verb):
    handoff, states = await tenant.reach("created", bounds=bounds), []
    for _ in range(2):
        if states:
            await tenant.refused(
                tenant.sign("triage", "revise", handoff, {"bounds": {}}), "not_allowed"
            )
            handoff = await tenant.accepted(tenant.sign("triage", "revise", handoff))
        if verb == "reject":
            handoff = await tenant.accepted(tenant.sign("omar", "approve", handoff))
        handoff = await tenant.accepted(tenant.sign(by, verb, handoff))
        states.append(handoff.state == "escalated")
    assert states == [False, True]
    await tenant.refused(tenant.sign("triage", "revise", handoff), "wrong_state")


async def test_two_agents_that_pass_the_work_back_and_forth_are_stopped_at_the_limit(tenant):
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    terms = {"parent": await tenant.funded(100), "authority": paying(9, 4), "bounds": {"cycles": 1}}
    link = await restarted(tenant, await tenant.accepted(tenant.sign_create(**terms)))
    for depth, receiver in [(3, "triage"), (2, "reviewer")]:
        link = await tenant.started(link, receiver, paying(9, depth))
    last = await tenant.accepted(
        tenant.sign_create("reviewer", parent=link, receiver="triage", authority=paying(9))
    )
    assert (last.state, last.owner) == ("escalated", "ana")
    assert last.last.reason.endswith("triage > reviewer > triage > reviewer > triage")


async def test_its_arbiter_reassigns_or_extends_it_for_a_new_approval_or_ends_it(tenant):
    running = await tenant.reach("started", arbiter="audrey")
    await tenant.refused(tenant.sign("audrey", "cancel", running), "not_allowed")
    stuck = await tenant.accepted(tenant.sign("reviewer", "escalate", running))
    for by, change, code in [
        ("triage", {}, "not_allowed"),
        ("audrey", {"goal": "Something else"}, "not_allowed"),
        (
            "audrey",
            {"authority": stuck.packet.authority.replace(expires=now() + timedelta(days=9))},
            "exceeds_authority",
        ),
    ]:
        await tenant.refused(tenant.sign(by, "resolve", stuck, change), code)
    again = await tenant.accepted(tenant.sign("audrey", "resolve", stuck, {"receiver": "eve"}))
    assert (again.state, again.approvals, again.packet.receiver) == ("created", (), "eve")
    stuck = await tenant.accepted(tenant.sign("triage", "escalate", again))
    assert (await tenant.accepted(tenant.sign("audrey", "cancel", stuck))).state == "cancelled"


async def test_a_new_attempt_inherits_neither_tool_servers_nor_a_finished_transfer(tenant):
    top = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
    await tenant.by_admin("amend", identity="eve", add_roles=["tool-server"])
    proof = {"link": top.id, "digest": top.digest, "claim": top.claim, "guard": "eve"}
    await tenant.accepted(
        tenant.signers["reviewer"].command("appoint", life=timedelta(minutes=1), **proof)
    )
    terms = {"parent": top, "receiver": "audrey", "authority": paying(1), "mode": "transfer"}
    onward = await tenant.accepted(tenant.sign_create("reviewer", **terms))
    onward = await restarted(tenant, await tenant.accepted(tenant.sign("omar", "approve", onward)))
    for by, verb in [("audrey", "complete"), ("reviewer", "verify")]:
        onward = await tenant.accepted(tenant.sign(by, verb, onward))
    await tenant.refused(tenant.sign_reserve(top), "transferred")
    for by, verb in [("reviewer", "complete"), ("triage", "rework")]:
        top = await tenant.accepted(tenant.sign(by, verb, top))
    again = await restarted(tenant, top)
    await tenant.accepted(tenant.sign_reserve(again))
    await tenant.refused(tenant.sign_reserve(again, by="eve"), "no_grant")


async def test_resolving_neither_needs_fresh_facts_nor_makes_them_fresh(tenant):
    stuck = await tenant.reach("escalated", facts={"claim": "In stock", "source": "eve/stock"})
    await tenant.accepted(
        tenant.signers["eve"].command("report_change", source="eve/stock", revision="2")
    )
    again = await tenant.accepted(tenant.sign("ana", "resolve", stuck))
    await tenant.refused(tenant.sign("omar", "approve", again), "stale_fact")
    await tenant.refused(tenant.sign_create(receiver="pia", arbiter="pia"), "not_allowed")
    await tenant.refused(
        tenant.sign_create(facts={"claim": "Soon", "read_at": "2999-01-01T00:00Z"}), "malformed"
    )


@pytest.mark.parametrize(("arbiter", "state"), [(None, "expired"), ("pia", "escalated")])
async def test_at_its_deadline_it_goes_to_the_arbiter_if_it_names_one(tenant, arbiter, state):
    handoff = await after(tenant, await tenant.reach("started", arbiter=arbiter), minutes=31)
    assert (handoff.state, handoff.owner) == (state, arbiter or "triage")
