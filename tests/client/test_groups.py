"""Handing work to a group."""

import asyncio
from datetime import timedelta

import pytest

from handoff_workbench.client import Refused, guarded

from ..tenant import READ_ONLY, paying

DESK = ("eve", "omar", "reviewer", "triage")


async def join(tenant, *names, group="desk"):
    for name in names:
        await tenant.by_admin("amend", identity=name, add_groups=group)


async def approved(tenant, by="omar", members=DESK, **draft):
    handoff = await tenant.accepted(tenant.sign_create(receiver="group:desk", **draft))
    return await tenant.accepted(tenant.sign(by, "approve", handoff, members=members))


@pytest.mark.on_both_databases
async def test_the_first_claim_wins_and_the_others_see_neither_context_nor_result(live):
    await join(live.tenant, *DESK)
    terms = {"to": "group:desk", "goal": "Review", "authority": READ_ONLY, "context": {"pr": 431}}
    sent = await live.client("triage").delegate(**terms)
    seen = await live.client("omar").get(sent.id)
    assert seen.status.group == DESK
    await seen.approve()

    offers = {name: await anext(live.client(name).offers()) for name in ("eve", "reviewer")}
    with pytest.raises(Refused, match="withheld"):
        await offers["eve"].context()
    await asyncio.gather(*(each.claim() for each in offers.values()), return_exceptions=True)
    await sent.refresh()
    winner = sent.status.receiver
    won, (lost,) = offers.pop(winner), offers.values()
    async with won.resume() as task:
        assert (task.holder, task.context) == (winner, {"pr": 431})
        await task.complete("fine")
    assert (await sent.result()).output == "fine"
    receipt = (await sent.check()).receipt
    assert (receipt.receiver, receipt.group) == (winner, "desk")

    await lost.refresh()
    for private in (lost.context, lost.returned):
        with pytest.raises(Refused):
            await private()
    (loser,) = offers
    assert [each.id async for each in live.client(loser).handoffs(receiver=loser)] == []


async def test_sender_voter_verifier_latecomer_and_leaver_cannot_claim(tenant):
    await join(tenant, *DESK, "audrey")
    handoff = await approved(tenant, members=(*DESK, "audrey"), verifier="audrey")
    assert handoff.members == ("eve", "reviewer")
    await join(tenant, "ana")
    await tenant.by_admin("amend", identity="eve", drop_groups="desk")
    for name in ("triage", "omar", "audrey", "ana", "eve"):
        await tenant.refused(tenant.sign(name, "claim", handoff), "wrong_receiver")
    await tenant.refused(tenant.sign("reviewer", "reject", handoff), "wrong_receiver")
    claimed = await tenant.accepted(tenant.sign("reviewer", "claim", handoff))
    assert (claimed.receiver, claimed.leased) == ("reviewer", True)


async def test_an_approval_names_the_members_and_each_of_a_quorum_must_have_seen_one(tenant):
    await join(tenant, "reviewer")
    await tenant.set_policy(handoffs={"name": "two", "approve": {"count": 2}})
    handoff = await approved(tenant, members=["reviewer"])
    await join(tenant, "eve")
    stale = tenant.sign("pia", "approve", handoff, members=["reviewer"])
    assert (await tenant.refused(stale, "wrong_receiver")).expected == "eve, reviewer"
    fresh = tenant.sign("pia", "approve", handoff, members=["eve", "reviewer"])
    assert (await tenant.accepted(fresh)).members == ("reviewer",)


async def test_a_group_in_which_nobody_could_claim_is_refused(tenant):
    await tenant.refused(tenant.sign_create(receiver={"group": "desk"}), "unknown_identity")
    await join(tenant, "triage")
    await tenant.refused(tenant.sign_create(receiver="group: desk"), "not_allowed")
    await join(tenant, "omar")
    handoff = await tenant.accepted(tenant.sign_create(receiver="group:desk"))
    alone = tenant.sign("omar", "approve", handoff, members=["omar", "triage"])
    await tenant.refused(alone, "not_allowed")


async def test_neither_a_group_nor_a_name_bypasses_a_rule_for_the_other(tenant):
    await join(tenant, "eve", "reviewer")
    await join(tenant, "eve", group="temps")
    no_temps = {"name": "no temps", "when": {"receiver": "group:temps"}, "deny": "Staff only"}
    await tenant.set_policy(handoffs=[no_temps, {"name": "rest", "allow": True}])
    await tenant.refused(tenant.sign_create(receiver="eve"), "denied")
    handoff = await tenant.accepted(tenant.sign_create(receiver="group:desk"))
    await tenant.refused(tenant.sign("eve", "claim", handoff), "denied")
    await tenant.accepted(tenant.sign("reviewer", "claim", handoff))


async def test_a_new_policy_names_the_members_again_and_an_expired_lease_offers_it_to_all_again(
    tenant,
):
    await join(tenant, "reviewer")
    handoff = await approved(tenant, members=["reviewer"], bounds={"lease": "1m"})
    await join(tenant, "eve")
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    handoff = await tenant.tick(handoff)
    await tenant.accepted(tenant.sign("reviewer", "claim", handoff))
    for _ in ("lapsed", "offered"):
        tenant.ahead += timedelta(minutes=2)
        handoff = await tenant.tick(handoff)
    assert (await tenant.accepted(tenant.sign("eve", "claim", handoff))).receiver == "eve"


async def test_a_group_does_not_bypass_the_limit_on_cycles(tenant):
    await join(tenant, "triage", "eve")
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    terms = {
        "parent": await tenant.funded(100),
        "authority": paying(50, 2),
        "bounds": {"cycles": 0},
    }
    top = await tenant.accepted(tenant.sign_create(**terms))
    for verb in ("claim", "accept", "start"):
        top = await tenant.accepted(tenant.sign("reviewer", verb, top))
    back = tenant.sign_create("reviewer", parent=top, receiver="group:desk", authority=paying(5))
    handoff = await tenant.accepted(back)
    await tenant.refused(tenant.sign("triage", "claim", handoff), "not_allowed")
    await tenant.accepted(tenant.sign("eve", "claim", handoff))


async def test_a_packet_that_is_refused_lends_its_group_to_no_approval(tenant):
    await join(tenant, "eve")
    handoff = await tenant.reach("created")
    approve = tenant.sign("omar", "approve", handoff, members=["eve"])
    revise = tenant.sign("omar", "revise", handoff, {"receiver": "group:desk"})
    assert (await tenant.send(approve, revise))[0].refusal.code == "wrong_receiver"


async def test_neither_a_grant_nor_a_group_bypasses_a_members_rate(tenant):
    await join(tenant, "eve")
    await join(tenant, "eve", group="temps")
    slow = {"name": "slow", "when": {"receiver": "group:temps"}, "rate": "1 in 1h"}
    await tenant.set_policy(handoffs=[slow, {"name": "rest", "allow": True}])
    await tenant.refused(
        tenant.sign_grant("triage", "eve", READ_ONLY, tenant.triages_grant), "denied"
    )
    handoff = await tenant.accepted(tenant.sign_create(receiver="group:desk"))
    await tenant.refused(tenant.sign("eve", "claim", handoff), "denied")


async def test_the_next_member_repeats_no_payment_and_sees_none_before_it_claims(live):
    tenant, paid = live.tenant, []

    @guarded("pay", amount="{amount} USD", recipients="bo@acme.example", key="{amount}")
    async def pay(amount):
        paid.append(amount)

    await tenant.by_admin("amend", identity="audrey", drop_roles="auditor")
    await join(tenant, "reviewer", "audrey")
    await tenant.by_admin("amend", identity="eve", add_roles="tool-server")
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    await tenant.funded(100)
    sent = await live.client("triage").delegate(to="group:desk", goal="Pay", authority=paying(50))
    for member in map(live.client, ("reviewer", "audrey")):
        assert [each async for each in member.actions(under=sent.id)] == []
        async with (await member.get(sent.id)).take() as task:
            guard = await live.client("eve").admit(task.prove("eve"))
            with guard.applied():
                await pay(5)
            await guard.close()
            await task.require("read", resources=["shop://acme/orders"])
            await task.escalate("Stuck")
        await (await live.client("ana").get(sent.id)).resolve()
    assert paid == [5]
    assert len([each async for each in live.client("triage").reports(sent.id)]) == 2
