"""What `audit` and acknowledgements catch of a service that holds its keys and its database."""

from datetime import timedelta

import pytest

from handoff_workbench.client import NotVerified, Refused
from handoff_workbench.client._local.acknowledgements import read_acknowledgements
from handoff_workbench.core.crypto.envelope import PayloadType, sign
from handoff_workbench.core.crypto.merkle import Frontier
from handoff_workbench.core.evidence.acknowledgement import acknowledgement_of
from handoff_workbench.core.evidence.audit import LogCheck
from handoff_workbench.core.evidence.bundle_check import check_export
from handoff_workbench.core.evidence.checkpoint import Checkpoint
from handoff_workbench.core.protocol.events import Event
from handoff_workbench.core.protocol.outcomes import Outcome
from handoff_workbench.ledger import audit_log, read

from ..dishonest import misstate, rewrite, spending, spending_tree, without
from ..tenant import READ_ONLY, SERVICE, batch_of, paying


@pytest.fixture
def auditor(live):
    live.tenant.check = lambda: None  # the invariants are broken on purpose
    return live.client("audrey")


def backdated(rows):
    event = Event.model_validate_json(rows[-1]["body"])
    event = event.replace(at=event.at - timedelta(milliseconds=1))
    return [*rows[:-1], rows[-1] | {"body": event.text(), "hash": event.hash}]


@pytest.mark.on_both_databases
async def test_an_honest_ledger_passes_every_check_and_only_auditors_and_admins_may_run_them(live):
    auditor, steps = live.client("audrey"), []
    first = await auditor.audit()
    top, _, _ = await spending_tree(live.tenant)
    await live.client("triage").report_change("triage/notes", "2")
    kept, bundle = [live.home.acknowledgements("triage")], await auditor.export(top.id, tree=True)
    found = await auditor.audit(
        first.checkpoint,
        acknowledgements=kept,
        bundle=bundle,
        replay=True,
        progress=lambda *at: steps.append(at),
    )
    assert (found.grew_from, found.acknowledged, steps[-1]) == (first.size, 1, (found.size,) * 2)
    assert (await live.client("eve").checkpoint(first.checkpoint)).size == found.size
    with pytest.raises(Refused, match="only an auditor"):
        await live.client("omar").audit()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows[:-1], "shortened"),
        (backdated, "rewritten"),
        (lambda rows: [*rows[:3], rows[4], rows[3], *rows[5:]], "rewritten"),
    ],
)
async def test_a_rewritten_history_is_caught_by_an_earlier_checkpoint(live, auditor, change, words):
    await live.tenant.reach("cancelled")
    earlier = (await auditor.audit()).checkpoint
    await rewrite(live.tenant, change)
    await auditor.audit()  # by itself, the new history is sound
    with pytest.raises(NotVerified, match=words):
        await auditor.audit(earlier)


@pytest.mark.parametrize(
    ("change", "new_log", "words"),
    [
        (backdated, False, "are not the"),
        (lambda rows: rows[:-1], False, "are not the"),
        (lambda rows: [*rows[:-2], rows[-1]], True, "does not follow the one before it"),
    ],
)
async def test_a_ledger_that_contradicts_its_log_is_caught_at_once(
    live, auditor, change, new_log, words
):
    await live.tenant.reach("cancelled")
    await rewrite(live.tenant, change, new_log)
    with pytest.raises(NotVerified, match=words):
        await auditor.audit()


async def test_a_command_dropped_before_any_checkpoint_is_caught_by_its_acknowledgement(
    live, auditor
):
    sent = await live.client("triage").delegate(to="eve", goal="Review", authority=READ_ONLY)
    await (await live.client("omar").get(sent.id)).deny("Never")
    kept = live.home.acknowledgements("omar")
    honest = await live.tenant.export(sent)
    assert check_export(honest, live.tenant.trust, read_acknowledgements(kept)).acknowledged == 1

    await rewrite(live.tenant, lambda rows: rows[:-1])
    with pytest.raises(NotVerified, match=f"acknowledged the deny of {sent.id} to omar"):
        await auditor.audit(acknowledgements=[kept])
    with pytest.raises(NotVerified, match=r"check 13 .* the deny"):
        check_export(await live.tenant.export(sent), live.tenant.trust, read_acknowledgements(kept))


async def test_spending_that_is_hidden_from_both_events_and_receipt_is_caught_by_the_log(
    live, auditor
):
    tenant = live.tenant
    top, _, _ = await spending_tree(tenant)
    (own,) = [each.id async for each in auditor.actions(under=top.id)]
    hidden = without(await tenant.export(top, tree=True), lambda event: event.subject == own)
    bundle = await tenant.sealed(spending(hidden, top, money=700))
    check_export(bundle, tenant.trust)
    with pytest.raises(NotVerified, match=f'leaves out requested in "{own}"'):
        await auditor.audit(bundle=bundle.text())


async def test_a_newer_policy_that_a_bundle_leaves_out_is_caught_by_the_log(live, auditor):
    tenant = live.tenant
    handoff = await tenant.started(await tenant.funded(100), "reviewer", paying(5))
    await tenant.set_policy(handoffs={"name": "two", "approve": {"count": 2}})
    await tenant.accepted(tenant.sign("reviewer", "complete", handoff))
    hidden = without(await tenant.export(handoff), lambda event: event.subject == "policy:2")
    with pytest.raises(NotVerified, match="leaves out policy_set"):
        await auditor.audit(bundle=(await tenant.sealed(hidden)).text())


async def test_a_state_that_is_not_shown_as_signed_is_caught_by_a_replay(live, auditor):
    handoff = await live.tenant.reach("denied")
    await misstate(live.tenant, handoff.replace(owner="eve"))
    with pytest.raises(NotVerified, match=f"shows {handoff.id} otherwise"):
        await auditor.audit(replay=True)
    await misstate(live.tenant, handoff.replace(owner="eve", events=handoff.events + 1))
    with pytest.raises(NotVerified, match="does not bear out"):
        await auditor.audit(replay=True)


async def test_a_log_with_no_entries_is_reported_as_empty_and_not_as_valid(
    live, auditor, monkeypatch
):
    note = Checkpoint(live.tenant.trust.origin, 0, Frontier().root).signed_by(SERVICE)
    monkeypatch.setattr(
        read.audit, "latest_checkpoint", lambda *_: audit_log.StoredCheckpoint(0, note)
    )
    with pytest.raises(NotVerified, match="the log is empty"):
        await auditor.audit()


async def test_an_acknowledgement_that_points_at_another_commands_event_is_caught(
    live, auditor, tmp_path
):
    tenant = live.tenant
    handoff = await tenant.reach("started")
    (dropped,) = batch_of(tenant.sign_revoke("ana", handoff)).submissions
    said = acknowledgement_of(
        [dropped], [Outcome.for_submission(dropped, "accepted", head=handoff.head)]
    )
    (kept := tmp_path / "kept").write_text(
        sign(PayloadType.ACKNOWLEDGEMENT, said, SERVICE.log_key).text()
    )
    with pytest.raises(NotVerified, match="acknowledged the revoke"):
        await auditor.audit(acknowledgements=[kept])
    with pytest.raises(NotVerified, match="check 13"):
        check_export(await tenant.export(handoff), tenant.trust, read_acknowledgements(kept))


async def test_neither_an_old_export_nor_a_part_of_a_tree_passes_for_all_there_is(live, auditor):
    tenant = live.tenant
    running = await tenant.reach("started")
    old = await tenant.export(running)
    await tenant.accepted(tenant.sign_revoke("ana", running))
    (later,) = (await auditor.audit(bundle=(await tenant.sealed(old)).text())).beyond
    assert later.startswith(f"revoked in {running.id}")

    top, child, _ = await spending_tree(tenant)
    alone = await tenant.export(top)
    assert (await auditor.audit(bundle=alone.text())).beyond[0].startswith(f"created in {child.id}")
    idle = await tenant.sealed(without(alone, lambda event: event.subject.startswith("a_")))
    with pytest.raises(NotVerified, match="leaves out requested"):
        await auditor.audit(bundle=idle.text())


async def test_no_event_can_hide_in_the_entry_of_another(tenant):
    first, second = (await tenant.export(await tenant.reach("created"))).entries[:2]
    with pytest.raises(NotVerified, match="another's events"):
        LogCheck(tenant.name, None, ()).add(first.replace(events=(*first.events, *second.events)))
