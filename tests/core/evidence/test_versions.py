"""An event replays under the rules that it names, and new work cannot name older ones."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from handoff_workbench.core.base import versions
from handoff_workbench.core.base.errors import NotVerified
from handoff_workbench.core.evidence.bundle import Entry
from handoff_workbench.core.evidence.bundle_check import check_entry, check_record
from handoff_workbench.core.evidence.replay import Replay
from handoff_workbench.core.identity.trust import Trust
from handoff_workbench.core.protocol.events import moved
from handoff_workbench.core.state import timeouts
from handoff_workbench.core.state.last_change import Deed
from handoff_workbench.ledger import Ledger

from ...invariants import check_invariants, one_moment
from ...stored.test_stored import GOLDEN, keyring_of, stored
from ...tenant import batch_of

# Written by release 9d70a9a. It holds what only version 1 accepts: an agent's grant under the
# default policy, a fact read in the future, and denies, counters and paths that bound nothing.
RECORD = json.loads(
    gzip.decompress(Path(__file__).with_name("version_1_record.json.gz").read_bytes())
)


def replay_the_record():
    replay = Replay(Trust.of(RECORD["trust"]))
    for number, entry in enumerate(RECORD["entries"], start=1):
        check_entry(replay, Entry.of(entry), number)
    return replay


def naming(rules, entry):
    events = [entry.events[0].replace(rules=rules)]
    events += (each.replace(rules=rules, previous=events[-1].hash) for each in entry.events[1:])
    return entry.replace(events=tuple(events))


def test_what_only_version_1_accepted_still_replays():
    assert [each.state for each in replay_the_record().handoffs.values()] == ["revoked"]


@pytest.mark.parametrize(
    "rule",
    [
        "GRANTS_NEED_AN_ALLOW_RULE",
        "FACTS_ARE_READ_BEFORE_SIGNING",
        "RESTRICTIONS_MATCH_ANY_SPELLING",
        "DRIVE_PATHS",
    ],
)
def test_that_record_would_fail_each_newer_rule(rule, monkeypatch):
    monkeypatch.setattr(versions, rule, 1)
    with pytest.raises(NotVerified):
        replay_the_record()


def test_rewording_the_services_sentences_breaks_no_stored_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(Deed, "_words", lambda self: ("other words", " altogether"))
    monkeypatch.setattr(timeouts, "moved", lambda state, why=None: moved(state, why and "Reworded"))
    with closing(sqlite3.connect(file := tmp_path / "ledger.db")) as db:
        db.executescript(stored("v1", "ledger.sql"))
    Ledger(file).close()
    check_invariants(file, GOLDEN["v1"]["trust"]["tenant"], keyring_of("v1"))
    assert replay_the_record().handoffs


async def test_a_signers_reason_is_not_the_services_to_reword(tenant):
    bundle = await tenant.bundle(await tenant.reach("denied"))
    *others, last = bundle.entries
    (denied,) = last.events
    reworded = last.replace(
        events=(denied.replace(fact=denied.fact.replace(reason="It is a fraud")),)
    )
    with pytest.raises(NotVerified, match="not the ones that the rules give"):
        check_record(await tenant.sealed(bundle.replace(entries=(*others, reworded))), tenant.trust)


async def test_a_service_cannot_decide_a_command_under_older_rules_than_it_names(tenant):
    first = (await tenant.bundle(await tenant.reach("created"))).entries[0]
    check_entry(Replay(tenant.trust), naming(2, first), 1)
    with pytest.raises(NotVerified, match="signed for version 2"):
        check_entry(Replay(tenant.trust), naming(1, first), 1)


async def test_a_command_that_names_no_version_gets_the_current_one_and_no_way_back(tenant):
    created = await tenant.reach("created")
    bundle = await tenant.bundle(
        await tenant.accepted(tenant.sign("omar", "approve", created, rules=1))
    )
    *others, last = bundle.entries
    assert {event.rules for event in last.events} == {versions.CURRENT}
    older = await tenant.sealed(bundle.replace(entries=(*others, naming(1, last))))
    with pytest.raises(NotVerified, match="goes back from version 2"):
        check_record(older, tenant.trust)


async def test_a_command_signed_again_after_an_upgrade_is_a_repeat(tenant):
    created = await tenant.reach("created")
    await tenant.accepted(tenant.sign("omar", "approve", created, key="once", rules=1))
    (again,) = await tenant.send(tenant.sign("omar", "approve", created, key="once"))
    assert (again.refusal, again.repeat) == (None, True)


async def test_a_guard_of_the_old_release_cannot_pay_what_a_new_one_may_have_paid(tenant):
    grant = await tenant.funded(10)
    reserving = tenant.sign_reserve(grant, amount="1 USD")
    named = {"link": grant.id, "terms": batch_of(reserving).first.terms, "rules": 1}

    def signed(key):
        return tenant.signers["triage"].command("reserve", reserving.attachments, key, **named)

    refusal = await tenant.refused(signed(f"call:{'0' * 32}:1"), "not_allowed")
    assert "Upgrade the client" in refusal.next
    await tenant.accepted(signed("order-1042"))


@pytest.mark.on_both_databases
async def test_a_process_of_the_old_release_can_add_no_event_after_the_migration(tenant):
    columns = "tenant, subject, type, hash, body, position, number"
    as_v1_writes = f"INSERT INTO events ({columns}) VALUES ('{tenant.name}', '', '', '', '', -1, 1)"
    with pytest.raises(IntegrityError, match="rules"), one_moment(tenant.path, writing=True) as db:
        db.execute(text(as_v1_writes))
