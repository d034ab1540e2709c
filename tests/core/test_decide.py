from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import Signer, now
from handoff_workbench.core.base.ids import handoff_id
from handoff_workbench.core.crypto.attachments import Attachment

from ..tenant import READ_ONLY, TRIAGES, Tenant

OTHER_DIGEST = "sha256:" + "0" * 64
UNCLAIMED = ["created", "approved", "offered", "changes_requested", "rejected"]
OPEN = [*UNCLAIMED, "claimed", "accepted", "started", "escalated", "completed"]

# Written out apart from the product's own table: verb -> (who, from, to).
EXPECTED = {
    "approve": (["omar", "pia", "admin"], ["created"], "offered"),
    "request_changes": (["omar", "pia", "admin"], ["created"], "changes_requested"),
    "deny": (["omar", "pia", "admin"], ["created"], "denied"),
    "offer": (["triage"], ["approved"], "offered"),
    "claim": (["reviewer"], ["offered"], "claimed"),
    "reject": (["reviewer"], ["offered", "claimed", "accepted"], "rejected"),
    "accept": (["reviewer"], ["claimed"], "accepted"),
    "start": (["reviewer"], ["accepted"], "started"),
    "fail": (["reviewer"], ["accepted", "started"], "failed"),
    "complete": (["reviewer"], ["started"], "completed"),
    "verify": (["triage"], ["completed"], "verified"),
    "rework": (["triage"], ["completed"], "offered"),
    "revise": (["triage", "ana"], UNCLAIMED, "created"),
    "escalate": (["triage", "ana", "reviewer"], OPEN[:-2], "escalated"),
    "resolve": (["ana"], ["escalated"], "created"),
    "cancel": (["triage", "ana"], OPEN, "cancelled"),
    "revoke": (["triage", "ana", "admin"], OPEN, "revoked"),
}


@pytest.mark.parametrize("state", [*OPEN, "verified", "denied", "cancelled", "failed", "revoked"])
async def test_each_verb_applies_only_in_its_states(tenant, state):
    still = await tenant.reach(state)
    for verb, (who, sources, target) in EXPECTED.items():
        if state in sources:
            moved = await tenant.accepted(tenant.sign(who[-1], verb, await tenant.reach(state)))
            assert moved.state == target
        else:
            await tenant.refused(tenant.sign(who[0], verb, still), "wrong_state")


@pytest.mark.parametrize("verb", EXPECTED)
async def test_each_verb_is_refused_from_anyone_else(tenant, verb):
    who, sources, _ = EXPECTED[verb]
    handoff = await tenant.reach(sources[0])
    code = "wrong_receiver" if who == ["reviewer"] else "not_allowed"
    for name in tenant.signers.keys() - set(who):
        await tenant.refused(tenant.sign(name, verb, handoff), code)


async def test_a_refusal_tells_an_outsider_nothing_about_the_handoff(tenant):
    handoff = await tenant.reach("started")
    refusal = await tenant.refused(
        tenant.sign("eve", "claim", handoff, version=1), "wrong_receiver"
    )
    assert not any(word in refusal.text() for word in ("reviewer", "triage", "started"))


async def test_an_approver_cannot_approve_what_they_send_or_receive(tenant):
    received = await tenant.reach("created", receiver="omar")
    await tenant.refused(tenant.sign("omar", "approve", received), "not_allowed")
    own = await tenant.grant("admin", "pia", TRIAGES)
    sent = await tenant.accepted(tenant.sign_create("pia", parent=own))
    await tenant.refused(tenant.sign("pia", "approve", sent), "not_allowed")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"digest": OTHER_DIGEST}, "stale_digest"),
        ({"version": 2}, "stale_version"),
        ({"receiver": "eve"}, "wrong_receiver"),
        ({"policy": OTHER_DIGEST}, "stale_policy"),
    ],
)
async def test_an_approval_counts_only_for_what_it_names(tenant, change, code):
    handoff = await tenant.reach("created")
    await tenant.refused(tenant.sign("omar", "approve", handoff, **change), code)


async def test_approval_of_an_older_digest_changes_nothing(tenant):
    seen = await tenant.reach("created")
    revised = await tenant.accepted(tenant.sign("triage", "revise", seen))
    stale = tenant.sign("omar", "approve", seen, version=revised.version)
    assert "triage revised it" in (await tenant.refused(stale, "stale_digest")).detail


async def test_a_revision_voids_the_approval_and_the_claim(tenant):
    claimed = await tenant.reach("claimed")
    rejected = await tenant.accepted(tenant.sign("reviewer", "reject", claimed))
    revised = await tenant.accepted(tenant.sign("triage", "revise", rejected, {"receiver": "eve"}))
    assert (claimed.approvals[0].approver, claimed.claim is None) == ("omar", False)
    assert (revised.state, revised.approvals, revised.claim) == ("created", (), None)


async def test_a_revision_keeps_its_parent_and_must_change_something(tenant):
    handoff, other = await tenant.reach("created"), await tenant.grant("admin", "triage", TRIAGES)
    await tenant.refused(tenant.sign("triage", "revise", handoff, {"parent": other}), "not_allowed")
    same = tenant.sign("triage", "revise", handoff, packet=handoff.packet)
    await tenant.refused(same, "not_allowed")


async def test_revisions_have_a_limit(tenant):
    handoff = await tenant.reach("created")
    for _ in range(50):
        handoff = await tenant.accepted(tenant.sign("triage", "revise", handoff))
    refusal = await tenant.refused(tenant.sign("triage", "revise", handoff), "not_allowed")
    assert "50 revisions" in refusal.detail


async def test_only_the_named_verifier_or_the_sender_verifies_and_only_that_output(tenant):
    handoff = await tenant.reach("completed", verifier="eve")
    await tenant.refused(tenant.sign("eve", "verify", handoff, output=OTHER_DIGEST), "stale_digest")
    assert (await tenant.accepted(tenant.sign("eve", "verify", handoff))).owner == "ana"


async def test_only_a_grants_holder_or_principal_creates_under_it(tenant):
    assert (await tenant.accepted(tenant.sign_create("ana"))).packet.sender == "triage"
    await tenant.refused(tenant.sign_create("eve"), "no_grant")
    await tenant.refused(tenant.sign_create("eve", sender="eve"), "no_grant")
    forged = tenant.triages_grant.replace(digest=OTHER_DIGEST)
    await tenant.refused(tenant.sign_create(parent=forged), "no_grant")


async def test_a_create_cannot_choose_its_id(tenant):
    packet, name = tenant.terms("w").packet, handoff_id(tenant.name, "ana", "her-key")
    await tenant.refused(
        tenant.signers["triage"].command("create", handoff=name, packet=packet), "malformed"
    )


async def test_a_handoff_cannot_ask_for_more_than_its_sender_holds(tenant):
    wider = READ_ONLY | {"allow": {"capabilities": "repo.read", "resources": "repo://acme/billing"}}
    command = tenant.sign_create(authority=wider | {"budget": {"money": "80 USD"}})
    assert str(await tenant.refused(command, "exceeds_authority")) == (
        "Refused: the handoff asks for more than triage holds.\n"
        "  resources  reviewer could repo.read repo://acme/billing;"
        " triage holds only repo://acme/shop/**\n"
        "  budget     80.00 USD asked; triage holds 35.00 USD\n"
        "Nothing changed. Narrow the authority, or ask ana for a wider grant."
    )


# Time


@pytest.mark.parametrize("state", OPEN[:-2])
async def test_every_wait_ends_at_the_deadline(tenant, state):
    handoff = await tenant.reach(state, deadline="10m")
    tenant.ahead = timedelta(minutes=9)
    assert await tenant.tick(handoff) == handoff
    tenant.ahead = timedelta(minutes=10)
    await tenant.refused(tenant.sign("triage", "cancel", handoff), "deadline_passed")
    assert (await tenant.tick(handoff)).state == "expired"


async def test_a_result_waits_to_be_verified_past_the_deadline_but_not_for_ever(tenant):
    handoff = await tenant.reach("completed", deadline="10m", verify_within="20m")
    tenant.ahead = timedelta(minutes=19)
    assert await tenant.tick(handoff) == handoff
    tenant.ahead = timedelta(minutes=20)
    assert (await tenant.tick(handoff)).state == "expired"


async def test_a_deadline_in_the_past_is_refused(tenant):
    await tenant.refused(tenant.sign_create(deadline="2020-01-01T00:00Z"), "deadline_passed")


@pytest.mark.parametrize(("hours", "code"), [(-1, "command_expired"), (25, "valid_too_long")])
async def test_a_commands_validity_is_bounded_at_both_ends(tenant, hours, code):
    until = now() + timedelta(hours=hours)
    handoff = await tenant.reach("created")
    await tenant.refused(tenant.sign("omar", "approve", handoff, valid_until=until), code)


async def test_events_never_run_backwards_in_time(tenant):
    handoff = await tenant.reach("created")
    tenant.ahead = timedelta(minutes=-5)
    approved = await tenant.accepted(tenant.sign("omar", "approve", handoff))
    assert approved.updated_at == handoff.updated_at


# Idempotency and finality


async def test_a_rerun_gets_the_first_outcome_despite_new_times_and_salts(tenant):
    draft = {"key": "k", "context": {"pr": 431}, "deadline": "10m"}
    first, rerun = tenant.sign_create(**draft), tenant.sign_create(**draft)
    (outcome,) = await tenant.send(first)
    before = tenant.record()
    assert first.attachments[0].salt != rerun.attachments[0].salt
    assert await tenant.send(rerun) == [outcome.replace(repeat=True)]
    assert tenant.record() == before


@pytest.mark.parametrize(
    "change",
    [
        {"goal": "Other"},
        {"context": 2},
        {"hold": True},
        {"authority": READ_ONLY | {"expires": "1h"}},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_a_key_cannot_be_reused_for_other_content(tenant, change):
    await tenant.accepted(tenant.sign_create(key="k", context=1))
    await tenant.refused(tenant.sign_create(**({"key": "k", "context": 1} | change)), "key_reused")


async def test_a_refusal_is_final_for_that_command_but_leaves_its_key_free(tenant):
    created = await tenant.reach("created")
    early = tenant.sign("reviewer", "claim", created, version=3, key="k")
    await tenant.refused(early, "stale_version")
    offered = await tenant.accepted(tenant.sign("omar", "approve", created))
    await tenant.refused(early, "stale_version")
    claimed = await tenant.accepted(tenant.sign("reviewer", "claim", offered, key="k"))
    assert claimed.state == "claimed"


async def test_a_damaged_copy_never_blocks_the_real_command(tenant):
    real = tenant.sign_create(context="secret")
    borrowed = real.envelope.replace(signatures=tenant.sign_create().envelope.signatures)
    await tenant.refused(real.replace(envelope=borrowed), "bad_signature")
    await tenant.refused(real.replace(attachments=()), "bad_attachment")
    await tenant.refused(real.replace(attachments=(Attachment.salted("other"),)), "bad_attachment")
    assert (await tenant.accepted(real)).state == "created"


async def test_commands_behind_a_refusal_are_skipped_for_good(tenant):
    offered = await tenant.reach("offered")
    claim, start = (
        tenant.sign("reviewer", v, offered, version=n) for v, n in [("claim", 3), ("start", 4)]
    )
    accept = tenant.sign("reviewer", "accept", offered, version=4)
    outcomes = await tenant.send(claim, start, accept)
    assert [each.refusal and each.refusal.code for each in outcomes] == [
        None,
        "wrong_state",
        "skipped",
    ]
    await tenant.refused(accept, "skipped")


# Signers and tenants


async def test_a_key_signs_only_as_its_own_identity(tenant):
    handoff = await tenant.reach("created")
    as_omar = Signer(tenant.name, "omar", tenant.signers["triage"].key)
    await tenant.refused(tenant.sign(as_omar, "approve", handoff), "unknown_signer")
    await tenant.refused(
        tenant.sign(tenant.new_signer("zed"), "approve", handoff), "unknown_signer"
    )
    omars = tenant.signers["omar"].key.public.id
    await tenant.refused(
        tenant.sign(as_omar, "approve", handoff, signer_key=omars), "bad_signature"
    )


async def test_nothing_crosses_tenants(tenant):
    handoff, other = (
        await tenant.reach("created"),
        await Tenant.bootstrap(tenant.ledger, tenant.path),
    )
    await other.refused(other.sign("omar", "approve", handoff), "not_found")
    await other.refused(other.sign_create(parent=tenant.triages_grant), "no_grant")
    assert await tenant.refusals(handoff.id) == []
    assert [each.state_hash for each in await other.refusals("")] == [None, None]
