"""A paused handoff does nothing new, and keeps what is below it. A conversation takes messages."""

from datetime import timedelta

import pytest

from handoff_workbench.core.base import limits
from handoff_workbench.core.base.errors import InvalidInput
from handoff_workbench.core.crypto.attachments import Attachment

from ..tenant import CONVERSATION, PATH, batch_of, paying


async def paused(tenant, handoff, **fields):
    return await tenant.accepted(tenant.sign(handoff.receiver, "pause", handoff, **fields))


async def after(tenant, handoff, **time):
    tenant.ahead += timedelta(**time)
    return await tenant.tick(handoff)


async def test_nothing_new_happens_under_a_paused_handoff_and_what_is_below_it_goes_on(tenant):
    large = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}
    await tenant.set_policy(actions=large)
    running = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
    reserved = await tenant.accepted(tenant.sign_reserve(running, amount="1 USD"))
    waiting = await tenant.accepted(tenant.sign_reserve(running, amount="20 USD"))
    below = {"parent": running, "receiver": "eve", "authority": paying(5, expires="10m")}
    child = await tenant.accepted(tenant.sign_create("reviewer", **below))

    handoff = await paused(tenant, running)
    await tenant.run_dispatcher()
    assert (handoff.owner, handoff.claim) == ("reviewer", running.claim)
    await tenant.accepted(tenant.sign_for_action("reviewer", "settle", reserved))
    await tenant.accepted(tenant.sign_for_action("omar", "approve_action", waiting))
    await tenant.accepted(tenant.sign_meter(handoff, 5, "0.001 USD"))
    for by, verb in PATH:
        by = {"reviewer": "eve", "triage": "reviewer"}.get(by, by)
        child = await tenant.accepted(tenant.sign(by, verb, child))

    def redeem():
        return tenant.sign_for_action("reviewer", "redeem", waiting, claim=running.claim)

    reserve = tenant.sign_reserve(handoff, amount="1 USD")
    for command in (reserve, redeem(), tenant.sign_create("reviewer", **below)):
        assert "is paused" in (await tenant.refused(command, "not_live")).detail
    await tenant.accepted(tenant.sign("reviewer", "resume", handoff))
    assert (await tenant.accepted(redeem())).state == "reserved"


async def test_no_lease_runs_in_a_pause_and_resuming_starts_a_fresh_one(tenant):
    bounds = {"lease": "2m", "idle": "1m"}
    handoff = await paused(tenant, await tenant.reach("started", bounds=bounds, **CONVERSATION))
    handoff = await after(tenant, handoff, minutes=3)
    assert handoff.state == "paused"
    handoff = await tenant.accepted(tenant.sign("reviewer", "resume", handoff))
    assert (await after(tenant, handoff, seconds=90)).state == "started"
    await tenant.accepted(tenant.sign("triage", "relay", handoff))  # which renews no lease
    assert (await after(tenant, handoff, seconds=40)).state == "lapsed"


async def test_a_conversation_expires_when_it_has_been_idle_since_the_last_message(tenant):
    running = await tenant.reach("started", bounds={"idle": "2m"}, arbiter="pia", **CONVERSATION)
    handoff = await paused(tenant, running, for_user=True)
    assert handoff.outlook == "It waits for the user's next message."
    await after(tenant, handoff, seconds=90)
    await tenant.accepted(tenant.sign("ana", "relay", handoff))
    assert (await after(tenant, handoff, seconds=90)).state == "paused"
    ended = await after(tenant, handoff, seconds=40)
    assert (ended.state, ended.for_user) == ("expired", False)
    assert ended.last.reason == "the conversation was idle for 2m"


@pytest.mark.parametrize(("for_user", "state"), [(True, "expired"), (False, "escalated")])
async def test_the_deadline_calls_the_arbiter_unless_the_user_has_left(tenant, for_user, state):
    running = await tenant.reach("started", arbiter="pia", **CONVERSATION)
    handoff = await paused(tenant, running, for_user=for_user)
    assert (await after(tenant, handoff, minutes=31)).state == state


async def test_only_a_conversation_waits_for_the_user_or_takes_messages(tenant):
    running = await tenant.reach("started", mode="transfer")
    await tenant.refused(tenant.sign("reviewer", "pause", running, for_user=True), "not_allowed")
    await tenant.refused(tenant.sign("triage", "relay", running), "not_allowed")
    with pytest.raises(InvalidInput, match="until: needs mode: transfer"):
        tenant.sign_create(until="Handed back")


async def test_a_message_comes_from_the_sender_with_no_secret_and_keeps_the_version(tenant):
    running = await tenant.reach("started", **CONVERSATION)
    await tenant.refused(tenant.sign("reviewer", "relay", running), "not_allowed")
    handoff = await tenant.accepted(command := tenant.sign("triage", "relay", running))
    assert (handoff.version, handoff.messages) == (
        running.version,
        (command.attachments[0].digest,),
    )

    secret = Attachment.salted({"password": "hunter2-hunter2"})
    with pytest.raises(InvalidInput, match=r"message\.password"):
        batch_of(
            tenant.sign("triage", "relay", running, attachments=[secret], message=secret.digest)
        )
    await tenant.accepted(tenant.sign_revoke("ana", tenant.triages_grant))
    await tenant.refused(tenant.sign("triage", "relay", running), "revoked")


async def test_messages_and_pauses_are_limited(tenant, monkeypatch):
    monkeypatch.setattr(limits, "TURNS", 1)
    handoff = await tenant.reach("paused", **CONVERSATION)
    for by, verb in (("triage", "relay"), ("reviewer", "resume")):
        handoff = await tenant.accepted(tenant.sign(by, verb, handoff))
    for by, verb in (("triage", "relay"), ("reviewer", "pause")):
        refusal = await tenant.refused(tenant.sign(by, verb, handoff), "not_allowed")
        assert "the limit of 1 " in refusal.detail


async def test_a_paused_conversation_keeps_the_work_until_it_is_handed_back(tenant):
    parent = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
    child = await tenant.started(parent, "eve", paying(5, expires="10m"), **CONVERSATION)
    child = await paused(tenant, child, for_user=True)
    await tenant.refused(tenant.sign_reserve(parent, amount="1 USD"), "transferred")
    for by, verb in (("eve", "resume"), ("eve", "complete"), ("reviewer", "verify")):
        child = await tenant.accepted(tenant.sign(by, verb, child))
    await tenant.accepted(tenant.sign_reserve(parent, amount="1 USD"))
