"""Resuming after a checked prefix gives the same verdict as checking the whole bundle."""

import random
from copy import deepcopy
from datetime import timedelta

import pytest

from handoff_workbench.client._transport.signer import Signer, now
from handoff_workbench.core.base.errors import NotVerified
from handoff_workbench.core.crypto.envelope import Signature
from handoff_workbench.core.crypto.keys import ED25519, PrivateKey
from handoff_workbench.core.evidence.bundle import PartialBundle
from handoff_workbench.core.evidence.bundle_check import check_partial, check_record
from handoff_workbench.core.evidence.prefixes import longest_known
from handoff_workbench.core.identity.service_keys import ServiceSigner
from handoff_workbench.core.rules.decision_context import assume_checks_pass
from handoff_workbench.ledger import read
from handoff_workbench.ledger.write.commit import commit_directly

from ...tenant import HELD, PATH, batch_of, paying


def without_known(bundle, known):
    """As the service sends it."""
    count, after = longest_known((event.hash for event in bundle.events), known)
    left_out = len(known[after].entries) if after else 0
    assert count == sum(len(entry.events) for entry in bundle.entries[:left_out])
    return PartialBundle(**bundle.fields() | {"entries": bundle.entries[left_out:]}, after=after)


def verdict(check, *arguments):
    try:
        checked = check(*arguments)
    except NotVerified as error:
        return str(error)
    return vars(checked) | {"replay": vars(checked.replay)}


class Party:
    def __init__(self, tenant):
        self.tenant, self.known, self.resumed = tenant, {}, 0

    def check(self, sent):
        checked, prefix = check_partial(sent, self.tenant.trust, self.known)
        self.known |= {prefix.id: prefix} if prefix else {}
        self.resumed += sent.after is not None
        return checked

    def agrees_on(self, bundle):
        whole = verdict(check_record, bundle, self.tenant.trust)
        assert verdict(self.check, without_known(bundle, self.known)) == whole
        return whole

    async def agrees_with_the_ledger_on(self, link):
        tenant = self.tenant
        bundle, reader = await tenant.bundle(link), await tenant.reader()
        record = await tenant.ledger.read(read.bundles.record_of, tenant.name, bundle.subjects)
        assert {each.event.hash for each in record} <= {event.hash for event in bundle.events}
        rest = await tenant.ledger.read(read.bundles.rest_of_link, reader, link.id, self.known)
        sent = without_known(bundle, self.known)
        assert (rest.after, rest.contents.entries) == (sent.after, sent.entries)
        assert rest.contents.digest_after(rest.left_out) == bundle.digest
        assert not isinstance(self.agrees_on(bundle), str)
        return bundle


def topping_up(tenant, grant):
    return tenant.signers["ana"].command("top_up", grant=grant.id, budget={"money": "1 USD"})


async def rotate_service(tenant):
    new = ServiceSigner(PrivateKey.generate(), PrivateKey.generate(ED25519))
    HELD.update({key.public.id: key for key in (new.key, new.log_key)})
    batch = batch_of(tenant.signers["admin"].command("rotate_service", keys=new.public))
    (decision,) = await tenant.ledger.write(commit_directly, batch, assume_checks_pass(batch))
    assert decision.outcome.refusal is None


async def happen(tenant, grant, handoffs, dice):
    """One random change. Some are refused, such as a step below a link that has ended."""
    match dice.choice(["step"] * 6 + ["create", "top_up"] * 2 + ["registry"] * 2):
        case "create":
            authority = paying(1, expires="10m")
            receiver = dice.choice(["reviewer", "reviewer", "eve"])
            creating = tenant.sign_create(parent=grant, receiver=receiver, authority=authority)
            handoffs.append(await tenant.accepted(creating))
        case "top_up":
            await tenant.send(topping_up(tenant, grant))
        case "step" if handoffs:
            seen = await tenant.get(dice.choice(handoffs[-2:]).id)
            states = ["created", "offered", "claimed", "accepted", "started", "completed"]
            if seen.state in states:
                by, verb = PATH[states.index(seen.state)]
                by = {"reviewer": seen.packet.receiver, "omar": dice.choice(["omar", "pia"])}.get(
                    by, by
                )
                await tenant.send(tenant.sign(by, verb, seen))
        case "registry":
            await dice.choice([new_policy, new_key, new_group, rotate_service])(tenant)


async def new_policy(tenant):
    await tenant.set_policy()


async def new_key(tenant):
    old, key = tenant.signers["ana"], PrivateKey.generate(ED25519)
    named = {"identity": "ana", "replaces": old.key.public.id, "public_key": key.public}
    assert (await tenant.register(old.command("rotate", **named))).refusal is None
    tenant.signers["ana"] = Signer(tenant.name, "ana", key)


async def new_group(tenant):
    await tenant.send(tenant.signers["admin"].command("amend", identity="eve", add_groups=["g"]))


def tampered(entries, dice):
    entries, at = list(entries), dice.randrange(len(entries))
    match dice.choice(["drop", "repeat", "move", "cut", "event"]):
        case "drop":
            del entries[at]
        case "repeat":
            entries.append(entries[at])
        case "move":
            entries.insert(dice.randrange(len(entries)), entries.pop(at))
        case "cut":
            del entries[at + 1 :]
        case "event":
            first, *rest = entries[at].events
            moved = first.replace(at=first.at + timedelta(days=dice.choice([-2, 2])))
            entries[at] = entries[at].replace(events=(moved, *rest))
    return tuple(entries)


@pytest.mark.on_both_databases
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
async def test_resuming_agrees_with_the_whole_check_on_true_and_tampered_records(tenant, seed):
    dice, party, handoffs, earlier = random.Random(seed), Party(tenant), [], []
    grant, failures = await tenant.funded(100), 0
    for _ in range(30):
        await happen(tenant, grant, handoffs, dice)
        bundle = await party.agrees_with_the_ledger_on(dice.choice([grant, *handoffs[-3:]]))
        earlier.append(bundle)
        changed = bundle.replace(entries=tampered(bundle.entries, dice))
        # A dishonest service can seal it anew; one restored from a backup sends an older record.
        other = dice.choice([changed, *[await tenant.sealed(changed)] * 2, dice.choice(earlier)])
        failures += isinstance(party.agrees_on(other), str)
    assert failures >= 10
    assert party.resumed >= 30


async def test_a_revocation_after_the_prefix_is_seen(tenant):
    party, grant = Party(tenant), tenant.triages_grant
    await party.agrees_with_the_ledger_on(grant)
    await tenant.accepted(tenant.sign_revoke("admin", "ana"))
    sent = without_known(await tenant.bundle(grant), party.known)
    assert len(sent.entries) == 1
    assert list(party.check(sent).replay.revoked) == ["identity:ana"]


async def test_a_child_leaves_its_parents_record_checkable(tenant):
    party, grant = Party(tenant), await tenant.funded(100)
    parent = await tenant.started(grant, "reviewer", paying(50, depth=2))
    child = await tenant.started(parent, "triage", paying(30, expires="10m"))
    sibling = await tenant.started(parent, "triage", paying(20, expires="10m"))
    for link in (child, sibling, parent, child):
        await party.agrees_with_the_ledger_on(link)
    assert party.resumed == 3


async def test_a_check_never_changes_a_kept_prefix(tenant):
    party, grant = Party(tenant), await tenant.funded(100)
    parent = await tenant.started(grant, "reviewer", paying(50, depth=2))
    child = await tenant.started(parent, "triage", paying(30, expires="10m"))
    await party.agrees_with_the_ledger_on(child)
    (prefix,) = party.known.values()
    before = deepcopy(vars(prefix.replay)) | {"scratch": prefix.replay.scratch}
    await tenant.send(topping_up(tenant, grant))
    await tenant.set_policy()
    await rotate_service(tenant)
    await tenant.accepted(tenant.sign_revoke("admin", "triage"))
    await tenant.run_dispatcher()
    await party.agrees_with_the_ledger_on(child)
    assert party.resumed == 1
    assert vars(prefix.replay) == before


async def test_the_service_cannot_misname_the_prefix_or_forge_what_follows_it(tenant):
    party, grant = Party(tenant), tenant.triages_grant
    await party.agrees_with_the_ledger_on(grant)
    (first,) = party.known
    await tenant.send(topping_up(tenant, grant))
    bundle = await tenant.bundle(grant)
    sent = without_known(bundle, party.known)

    (entry,) = sent.entries
    (signature,) = entry.command.signatures
    other = tenant.signers["ana"].command("renew", grant=grant.id, expires=now()).envelope
    swapped = Signature(keyid=signature.keyid, sig=other.signatures[0].sig)
    forged = entry.replace(command=entry.command.replace(signatures=(swapped,)))
    for wrong, words in (
        (sent.replace(after="0" * 16), "has not checked"),
        (sent.replace(after=None), "first admin"),
        (sent.replace(entries=()), "not what was sealed"),
        (sent.replace(entries=(forged,)), "signatures"),
    ):
        with pytest.raises(NotVerified, match=words):
            party.check(wrong)
    assert list(party.known) == [first]
    assert party.check(sent).bundle == bundle
