"""Exports, and what their offline check catches of a dishonest service."""

import json
import random
from datetime import timedelta

import pytest

from handoff_workbench.client import InvalidInput, NotVerified, Refused
from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base.model import digest_of
from handoff_workbench.core.crypto.attachments import Attachment
from handoff_workbench.core.evidence.bundle import read_bundle
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.bundle_report import taken_on_trust
from handoff_workbench.ledger.write import refusal_log

from ...dishonest import signed_instead, spending, spending_tree, without
from ...tenant import batch_of, paying

TOKEN = "ghp_" + "a1B2" * 9


async def fails(tenant, contents, words):
    with pytest.raises(NotVerified, match=words):
        check_export(await tenant.sealed(contents), tenant.trust)


@pytest.mark.on_both_databases
async def test_a_receipt_covers_the_chain_the_spend_and_every_child(tenant):
    top, child, _ = await spending_tree(tenant)
    receipts = check_export(await tenant.export(top, tree=True), tenant.trust).receipts
    receipt, (listed,) = receipts[top.id], receipts[top.id].below.children
    assert receipt.below.spend["money"].plain() == {"total": 5000, "spent": 1200, "currency": "USD"}
    assert (listed.head, listed.receipt) == (child.head, digest_of(receipts[child.id]))
    assert [link.id for link in receipts[child.id].chain[-2:]] == [top.packet.parent.id, top.id]
    assert (receipt.approvers, receipts[child.id].allowed_by) == (("omar",), "onward")

    alone = check_export(await tenant.export(top), tenant.trust)
    assert child.id not in alone.replay.handoffs
    assert any("what lies below 1" in each for each in taken_on_trust(alone))


async def test_a_receipt_waits_for_the_ending_of_a_child_that_was_still_open(tenant):
    top = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1))
    await tenant.started(top, "eve", paying(20))
    top = await tenant.accepted(tenant.sign("reviewer", "complete", top))
    await tenant.refused(tenant.sign("triage", "verify", top), "children_open")
    await tenant.run_dispatcher()
    await tenant.accepted(tenant.sign("triage", "verify", top))
    receipt = check_export(await tenant.export(top, tree=True), tenant.trust).receipts[top.id]
    assert [each.state for each in receipt.below.children] == ["revoked"]


async def test_a_forged_approval_is_caught(tenant):
    created = await tenant.reach("created")
    await tenant.accepted(tenant.sign("omar", "approve", created))
    bundle = await tenant.export(created)
    forged = tenant.sign(tenant.new_signer("omar"), "approve", created).envelope
    await fails(tenant, signed_instead(bundle, "approved", forged), r"check 2 \(enrolments\)")
    *others, approval = bundle.entries
    unsigned = bundle.replace(entries=(*others, approval.replace(command=None)))
    await fails(tenant, unsigned, r"check 4 \(approvals\)")


@pytest.mark.parametrize(
    ("asked", "words"),
    [(paying(80), r"check 3 \(narrowing\)"), (paying(45), r"check 6 \(budgets\)")],
)
async def test_a_child_that_is_widened_is_caught_even_if_its_sender_signs_it(tenant, asked, words):
    top = await tenant.started(await tenant.funded(100), "reviewer", paying(50, 1, "2h"))
    await tenant.started(top, "eve", paying(20))
    terms = {"by": "reviewer", "key": "child", "parent": top, "receiver": "eve"}
    await tenant.accepted(tenant.sign_create(**terms, authority=paying(5)))
    bundle, wider = (
        await tenant.export(top, tree=True),
        tenant.sign_create(**terms, authority=asked),
    )
    packet = batch_of(wider).first.packet
    await fails(tenant, signed_instead(bundle, "created", wider.envelope, packet=packet), words)


async def test_hiding_a_childs_spending_from_the_receipt_or_from_the_events_is_caught(tenant):
    top, child, action = await spending_tree(tenant)
    bundle = await tenant.export(top, tree=True)
    await fails(tenant, spending(bundle, top, money=500), r"check 9 .* its spend")
    await fails(tenant, without(bundle, lambda event: event.subject == action.id), "its spend")
    childless = without(bundle, lambda event: event.subject in (child.id, action.id))
    only_top = {
        "subjects": (top.id,),
        "trees": (top.id,),
        "receipts": {top.id: bundle.receipts[top.id]},
    }
    await fails(tenant, childless.replace(**only_top), "its children")


async def test_an_event_that_is_dropped_or_that_the_log_does_not_have_is_caught(tenant):
    handoff = await tenant.reach("started")
    bundle = await tenant.export(handoff)
    await fails(tenant, without(bundle, lambda event: event.fact.type == "accepted"), "check 5")
    *others, last = bundle.entries
    later = last.replace(events=(last.events[0].replace(at=now() + timedelta(seconds=9)),))
    await fails(tenant, bundle.replace(entries=(*others, later)), r"check 10 \(log\)")
    await fails(tenant, bundle.replace(attachments=(Attachment.salted("planted"),)), "check 11")


def mutated(value, dice):
    """A copy with one part dropped, repeated, moved, retyped or changed."""
    paths, pending = [], [((), value := json.loads(json.dumps(value)))]
    while pending:
        path, part = pending.pop()
        inner = (
            part.items()
            if isinstance(part, dict)
            else enumerate(part)
            if isinstance(part, list)
            else ()
        )
        pending += [((*path, key), each) for key, each in inner]
        paths += (
            [
                (part, key)
                for key, _ in (part.items() if isinstance(part, dict) else enumerate(part))
            ]
            if inner
            else []
        )
    (part, key), (other, other_key) = dice.sample(paths, 2)
    old, how = part[key], dice.randrange(6)
    if how == 0:
        del part[key]
    elif how == 1:
        part[key] = json.loads(json.dumps(other[other_key]))
    elif how == 2:
        part[key] = dice.choice([None, True, -1, 2**60, 1.5, "", "\0", "\ud800", [], {}, [old]])
    elif isinstance(old, str) and old:
        at = dice.randrange(len(old))
        part[key] = old[:at] + dice.choice(
            [chr(ord(old[at]) ^ 1) + old[at + 1 :], "", " " + old[at:]]
        )
    elif isinstance(old, list) and old:
        old.insert(dice.randrange(len(old)), dice.choice(old))
    else:
        part[key] = old + 1 if isinstance(old, int) else {"extra": old}
    return value


@pytest.mark.parametrize("seed", range(2))
async def test_no_mutation_of_a_bundle_is_accepted_or_ends_in_a_traceback(tenant, seed):
    top, _, _ = await spending_tree(tenant)
    await tenant.refused(tenant.sign("eve", "claim", top), "wrong_receiver")
    text, dice = (await tenant.export(top, tree=True, full=True)).text(), random.Random(seed)
    original = json.loads(text)
    check_export(read_bundle(text), tenant.trust)
    copies = [json.dumps(mutated(original, dice)) for _ in range(150)]
    copies += [text[: dice.randrange(len(text))] for _ in range(20)]
    for copy in set(copies) - {json.dumps(original)}:
        with pytest.raises((NotVerified, InvalidInput)):
            check_export(read_bundle(copy), tenant.trust)


@pytest.mark.on_both_databases
async def test_an_export_is_chosen_by_work_trace_period_approver_capability_or_amount(tenant):
    early = await tenant.reach("denied", work="job")
    between = now()
    paid = await tenant.started(await tenant.funded(100), "reviewer", paying(50))
    other = await tenant.accepted(
        tenant.sign("pia", "approve", await tenant.reach("created", work="job"))
    )
    for selection, expected in [
        ({"work": "job"}, [early, other]),
        ({"trace": paid.packet.trace.traceparent}, [paid]),
        ({"until": between}, [early]),
        ({"since": paid.created_at, "capability": "repo.*"}, [other]),
        ({"approver": "pia"}, [other]),
        ({"capability": "pay"}, [paid]),
        ({"amount": "50 USD"}, [paid]),
    ]:
        bundle = check_export(await tenant.export(**selection), tenant.trust).bundle
        assert bundle.subjects == tuple(each.id for each in expected), selection
    for nothing in ({"amount": "50.01 USD"}, {"amount": "1 EUR"}, {"work": "job", "by": "eve"}):
        with pytest.raises(Refused, match="no handoff that you can see"):
            await tenant.export(**nothing)


async def test_an_export_holds_only_what_its_reader_may_see(tenant):
    top, child, _ = await spending_tree(tenant)
    assert (await tenant.export(top, by="ana", tree=True, full=True)).attachments
    assert (await tenant.export(child, by="eve")).subjects == (child.id,)
    for by, link, more in [
        ("triage", top, {"tree": True}),
        ("eve", child, {"full": True}),
        ("eve", top, {}),
    ]:
        with pytest.raises(Refused, match=r"may not export|that you can see"):
            await tenant.export(link, by=by, **more)


async def test_a_sanitised_export_has_no_attachment_and_no_secret_and_counts_dropped_refusals(
    tenant, monkeypatch
):
    monkeypatch.setattr(refusal_log, "KEPT_PER_HANDOFF", 2)
    handoff = await tenant.reach("offered", context={"note": "a private note"})
    with pytest.raises(InvalidInput, match="reason: seems to hold a GitHub token"):
        await tenant.send(tenant.sign("reviewer", "reject", handoff, reason=f"Use {TOKEN}"))
    for _ in range(4):
        await tenant.refused(tenant.sign("eve", "claim", handoff), "wrong_receiver")
    bundle, full = await tenant.export(handoff), await tenant.export(handoff, full=True)
    assert ("a private note" in bundle.text(), "a private note" in full.text()) == (False, True)
    refusals = check_export(bundle, tenant.trust).bundle.refusals[handoff.id]
    assert ([each.number for each in refusals.kept], refusals.dropped) == ([3, 4], 2)


async def test_a_full_export_releases_no_context_before_the_claim(tenant):
    handoff = await tenant.reach("offered", receiver="audrey", context="private")
    with pytest.raises(Refused, match=r"may not export \S+ in full"):
        await tenant.export(handoff, by="audrey", full=True)
