"""Passkeys, and the invitations by which a person comes to have one."""

import random

import pytest

from handoff_workbench.client._transport.signer import Signer
from handoff_workbench.core.base.encoding import from_base64, to_base64url
from handoff_workbench.core.base.errors import InvalidInput, NotVerified
from handoff_workbench.core.crypto.keys import PrivateKey, PublicKey
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.bundle_report import checks_made
from handoff_workbench.core.policy import PolicyDraft

from ..authenticator import (
    PRESENT,
    VERIFIED,
    Passkey,
    assertion_of,
    signed_together,
    with_assertion,
)

DEFECTS = {
    "no user verification": {"flags": PRESENT},
    "no user presence": {"flags": VERIFIED},
    "another origin": {"origin": "https://handoffs.example.com:8443"},
    "another site": {"site": "example.com"},
    "another challenge": {"challenge": "AAAA"},
    "a registration": {"type": "webauthn.create"},
    "within a frame": {"crossOrigin": True},
}


async def invited(tenant, name, by=None):
    code = Signer(tenant.name, name, PrivateKey.generate("Ed25519"))
    invite = tenant.signers[by or name].command("invite", identity=name, public_key=code.key.public)
    assert (await tenant.register(invite)).refusal is None
    return code


def accepting_invitation(code, key, **fields):
    named = {"identity": code.name, "replaces": code.key.public.id, "public_key": key.public}
    return code.command("rotate", **named | fields)


async def in_a_browser(tenant, name, key, by=None):
    assert (
        await tenant.register(accepting_invitation(await invited(tenant, name, by), key))
    ).refusal is None
    return Signer(tenant.name, name, key)


async def test_only_a_whole_assertion_approves_and_the_bundle_check_says_so(tenant):
    omar = await in_a_browser(tenant, "omar", passkey := Passkey())
    handoff = await tenant.reach("created")
    for passkey.defect in DEFECTS.values():
        await tenant.refused(tenant.sign(omar, "approve", handoff), "bad_signature")
    passkey.defect = {}
    assert (await tenant.accepted(tenant.sign(omar, "approve", handoff))).state == "offered"
    checked = check_export(await tenant.export(handoff), tenant.trust)
    assert "1 by a passkey that verified its user" in checks_made(checked)[1]


async def test_one_assertion_signs_several_decisions_and_nothing_else(tenant):
    omar = await in_a_browser(tenant, "omar", passkey := Passkey())
    handoffs = [await tenant.reach("created") for _ in range(5)]
    drafts = [tenant.sign(omar, "approve", each) for each in handoffs[:2]]
    drafts.append(tenant.sign(omar, "deny", handoffs[2]))
    drafts.append(tenant.sign(omar, "request_changes", handoffs[3]))
    drafts.append(tenant.sign(omar, "approve", handoffs[3], rules=1))
    first, second, denial, *not_allowed = signed_together(passkey, drafts)
    for command in not_allowed:
        assert "part of a batch" in (await tenant.refused(command, "bad_signature")).detail

    assertion, outsider = assertion_of(first), tenant.sign(omar, "approve", handoffs[4])
    await tenant.refused(with_assertion(outsider, assertion), "bad_signature")
    place = assertion.pop("batch")
    await tenant.refused(with_assertion(first, assertion), "bad_signature")
    proofs = ([], place["proof"][::-1], [*place["proof"], place["proof"][0]], ["AA"] * 3)
    changes = [{"index": 1}, {"index": -1}, {"size": 6}, {"size": 2**50}]
    for change in (*changes, *({"proof": it} for it in proofs)):
        moved = with_assertion(first, assertion | {"batch": place | change})
        await tenant.refused(moved, "bad_signature")

    decided = [await tenant.accepted(each) for each in (second, denial, first)]
    assert [each.state for each in decided] == ["offered", "denied", "offered"]
    for handoff in decided:
        checked = check_export(await tenant.export(handoff), tenant.trust)
        assert "1 by a passkey that verified its user" in checks_made(checked)[1]


def test_no_byte_of_an_assertion_can_change_and_junk_is_only_refused():
    passkey, chance = Passkey(), random.Random(6)
    signature, cose = passkey.sign(b"message"), from_base64(passkey.public.cose, url=True)
    passkey.public.verify(signature, b"message")
    for at in range(len(signature)):
        changed = signature[:at] + bytes([signature[at] ^ 1]) + signature[at + 1 :]
        with pytest.raises(NotVerified):
            passkey.public.verify(changed, b"message")
    for _ in range(500):
        at = chance.randrange(len(cose))
        junk = cose[:at] + chance.randbytes(3) + cose[at + chance.randrange(2, 9) :]
        with pytest.raises(InvalidInput):
            PublicKey.of(passkey.public.plain() | {"cose": to_base64url(junk[:70])})


async def test_an_invitation_key_can_only_rotate_and_only_once(tenant):
    code, handoff = await invited(tenant, "admin"), await tenant.reach("created")
    own = tenant.signers["omar"].key.public.id
    for command in (
        tenant.sign(code, "approve", handoff),
        code.command("invite", identity="admin", public_key=Passkey().public),
        accepting_invitation(code, Passkey(), identity="omar", replaces=own),
    ):
        await tenant.refused(command, "not_allowed")
    await tenant.accepted(accepting_invitation(code, Passkey()))
    await tenant.refused(accepting_invitation(code, Passkey()), "revoked")


async def test_revoking_an_unknown_key_names_no_invitation_among_the_keys(tenant):
    await tenant.accepted(accepting_invitation(await invited(tenant, "omar"), passkey := Passkey()))
    unknown = tenant.sign_revoke("admin", "omar", public_key=Passkey().public.id)
    refusal = await tenant.refused(unknown, "not_found")
    assert refusal.expected == f"{tenant.signers['omar'].key.public.id}, {passkey.public.id}"


async def test_a_policy_says_which_keys_approve(tenant):
    signers = {
        "file": tenant.signers["omar"],
        "browser": await in_a_browser(tenant, "omar", PrivateKey.generate("Ed25519")),
        "own passkey": await in_a_browser(tenant, "omar", Passkey()),
        "admin's passkey": await in_a_browser(tenant, "omar", Passkey(), by="admin"),
    }
    for demands, fit in {
        "passkey": ["own passkey", "admin's passkey"],
        "post_quantum": ["file"],
        "admin_signed": ["file", "admin's passkey"],
    }.items():
        await tenant.set_policy(keys={"approvers": demands})
        for name, signer in signers.items():
            approval = tenant.sign(signer, "approve", await tenant.reach("created"))
            await (
                tenant.accepted(approval) if name in fit else tenant.refused(approval, "weak_key")
            )
    for keys in ({"agents": "passkey"}, {"approvers": ["passkey", "post_quantum"]}):
        with pytest.raises(InvalidInput, match="keys"):
            PolicyDraft.of({"keys": keys})
