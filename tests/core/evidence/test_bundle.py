import json
import random
import re
from datetime import timedelta
from itertools import combinations

import pytest

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base.errors import InvalidInput, NotVerified
from handoff_workbench.core.crypto.envelope import PayloadType, sign
from handoff_workbench.core.crypto.keys import PrivateKey
from handoff_workbench.core.evidence.bundle import Entry, read_bundle, seal_bundle
from handoff_workbench.core.evidence.bundle_check import check_bundle
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.protocol.batch import Submission

from ...tenant import SERVICE, Tenant


def changed_copies(text, dice):
    """The bundle with one character changed, once for each of its keys and values."""
    for token in re.finditer(r'"(?:[^"\\]|\\.)+"|\d+', text):
        at = (
            dice.randrange(*token.span())
            if token[0].isdigit()
            else dice.randrange(token.start() + 1, token.end() - 1)
        )
        yield text[:at] + chr(ord(text[at]) ^ 1) + text[at + 1 :]


def resealed(bundle, handoff, entries):
    """What a dishonest service can do: it holds the key that seals."""
    return seal_bundle(bundle.replace(entries=tuple(entries)), handoff.tenant, SERVICE.key, now())


@pytest.mark.parametrize("state", ["created", "rejected", "started", "denied", "verified"])
async def test_a_bundle_proves_the_handoff_in_any_state(tenant, state):
    handoff = await tenant.reach(state, context="a private note")
    text = (await tenant.bundle(handoff)).text()
    verified = check_bundle(read_bundle(text), tenant.trust)
    assert verified.handoff == handoff
    assert [link.holder for link in verified.chain] == ["ana", "triage", "reviewer"]
    assert (verified.receipt is not None) == (state == "verified")
    assert "a private note" not in text
    assert "identity:eve" not in text


async def test_changing_any_value_or_key_fails_the_check(tenant):
    text = (await tenant.bundle(await tenant.reach("verified"))).text()
    copies = list(changed_copies(text, random.Random(0)))
    assert len(copies) > 500
    for changed in copies:
        with pytest.raises((NotVerified, InvalidInput)):
            check_bundle(read_bundle(changed), tenant.trust)


async def test_dropping_repeating_or_swapping_entries_fails_the_check(tenant):
    bundle = await tenant.bundle(await tenant.reach("started"))
    entries, places = list(bundle.entries), range(len(bundle.entries))
    variants = [entries[:n] + entries[n + 1 :] for n in places]
    variants += [entries[: n + 1] + entries[n:] for n in places]
    variants += [
        [entries[{a: b, b: a}.get(n, n)] for n in places] for a, b in combinations(places, 2)
    ]
    for variant in variants:
        with pytest.raises(NotVerified):
            check_bundle(bundle.replace(entries=tuple(variant)), tenant.trust)


async def test_a_respelling_of_a_signed_value_fails_the_check(tenant):
    text = (await tenant.bundle(await tenant.reach("created"))).text()
    with pytest.raises(NotVerified, match="normal form"):
        read_bundle(text.replace('"35.00 USD"', '"35.00 usd"'))


async def test_keys_inside_a_bundle_never_vouch_for_themselves(tenant):
    bundle = await tenant.bundle(await tenant.reach("verified"))
    ours, other = tenant.trust, PrivateKey.generate().public
    for trust, words in [
        (Trust.from_keys(ours.tenant, ours.service.replace(key=other), ours.founder_key), "seal"),
        (Trust.from_keys(ours.tenant, ours.service, other), "first admin"),
        (Trust.from_keys("other", ours.service, ours.founder_key), "tenant"),
    ]:
        with pytest.raises(NotVerified, match=words):
            check_bundle(bundle, trust)
    with pytest.raises(InvalidInput, match="fingerprint"):
        Trust.of(ours.plain() | {"founder_key": other.plain()})


@pytest.mark.parametrize(
    ("forger", "words"), [("triage", "cannot approve"), ("impostor", "not enrolled")]
)
async def test_the_service_cannot_forge_an_approval(tenant, forger, words):
    created = await tenant.reach("created")
    await tenant.accepted(tenant.sign("omar", "approve", created))
    bundle = await tenant.bundle(created)
    signer = tenant.signers.get(forger) or tenant.new_signer("omar")
    envelope = tenant.sign(signer, "approve", created).envelope
    digest = Submission.of(envelope, None).digest
    approved, offered = bundle.entries[-1].events
    approved = approved.replace(actor=signer.name, command=digest)
    events = (approved, offered.replace(command=digest, previous=approved.hash))
    forged = [*bundle.entries[:-1], Entry(command=envelope, events=events)]
    with pytest.raises(NotVerified, match=words):
        check_bundle(resealed(bundle, created, forged), tenant.trust)


async def test_the_service_cannot_change_what_a_sender_signed(tenant):
    handoff = await tenant.reach("created")
    bundle = await tenant.bundle(handoff)
    *others, entry = bundle.entries
    (event,) = entry.events
    changed = event.replace(fact=event.fact.replace(packet=handoff.packet.replace(receiver="omar")))
    with pytest.raises(NotVerified, match="not the ones that the rules give"):
        check_bundle(
            resealed(bundle, handoff, [*others, entry.replace(events=(changed,))]), tenant.trust
        )


async def test_the_service_cannot_expire_a_handoff_early(tenant):
    handoff = await tenant.reach("created")
    tenant.ahead = timedelta(minutes=31)
    bundle = await tenant.bundle(await tenant.tick(handoff))
    assert check_bundle(bundle, tenant.trust).handoff.state == "expired"
    *others, last = bundle.entries
    early = last.replace(events=(last.events[0].replace(at=now()),))
    with pytest.raises(NotVerified, match="expired"):
        check_bundle(resealed(bundle, handoff, [*others, early]), tenant.trust)


async def test_a_receipt_must_say_what_the_events_say(tenant):
    handoff = await tenant.reach("verified")
    bundle = await tenant.bundle(handoff)
    receipt = check_bundle(bundle, tenant.trust).receipt
    assert (receipt.approvers, receipt.verifier, receipt.head) == (
        ("omar",),
        "triage",
        handoff.head,
    )
    lie = sign(PayloadType.RECEIPT, receipt.replace(verifier="pia"), SERVICE.key)
    wrongs = [(bundle.replace(receipts=it), bundle.entries) for it in ({handoff.id: lie}, {})]
    for wrong, entries in (*wrongs, (bundle, bundle.entries[:-1])):
        with pytest.raises(NotVerified, match="the receipt"):
            check_bundle(resealed(wrong, handoff, entries), tenant.trust)


async def test_a_bundle_with_no_events_or_another_tenants_is_not_valid(tenant):
    handoff = await tenant.reach("created")
    bundle = await tenant.bundle(handoff)
    with pytest.raises(NotVerified, match="empty"):
        check_bundle(resealed(bundle, handoff, bundle.entries[:-1]), tenant.trust)
    other = await Tenant.bootstrap(tenant.ledger, tenant.path)
    with pytest.raises(NotVerified, match="tenant"):
        check_bundle(bundle, other.trust)


@pytest.mark.parametrize(
    "source", ["", "[]", '{"format": "other"}', json.dumps({"format": 1})[:-1]]
)
def test_what_is_no_bundle_is_bad_input(source):
    with pytest.raises(InvalidInput):
        read_bundle(source)
