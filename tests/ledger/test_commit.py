import asyncio
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from handoff_workbench.client._transport.signer import now
from handoff_workbench.core.base.model import digest_of
from handoff_workbench.ledger import Ledger, LedgerError
from handoff_workbench.ledger.db.tables import metadata
from handoff_workbench.ledger.write.commit import commit, commit_refusals
from handoff_workbench.ledger.write.refusal_log import KEPT_PER_HANDOFF

from ..tenant import batch_of

both = pytest.mark.on_both_databases


@both
async def test_a_commit_that_is_retried_applies_once_and_gives_the_same_receipt(tenant):
    verify = tenant.sign("triage", "verify", await tenant.reach("completed"))
    arguments = await tenant.commit_arguments(verify)
    first = await tenant.ledger.write(commit, *arguments)
    stored = tenant.record()
    again = await tenant.ledger.write(commit, *arguments)
    assert (len(first.events), again.events, again.decisions[0].outcome.repeat) == (1, (), True)
    assert first.receipt
    assert (again.handoff, again.receipt) == (first.handoff, first.receipt)
    assert tenant.record() == stored


@both
async def test_two_commits_at_once_cannot_fork_the_events(tenant):
    handoff = await tenant.reach("created")
    votes = [tenant.sign(*vote, handoff) for vote in [("omar", "approve"), ("pia", "deny")]]
    both_prepared = [await tenant.commit_arguments(each) for each in votes]
    results = await asyncio.gather(*(tenant.ledger.write(commit, *it) for it in both_prepared))
    assert sorted(bool(result.events) for result in results) == [False, True]


@both
async def test_the_commit_for_refusals_stores_nothing_that_could_apply(tenant):
    handoff = await tenant.reach("created")
    approve, before = tenant.sign("omar", "approve", handoff), tenant.record()
    found = await tenant.ledger.write(commit_refusals, batch_of(approve))
    assert (found.handoff, found.decisions, tenant.record()) == (handoff, (), before)
    assert (await tenant.accepted(approve)).state == "offered"


@both
async def test_a_command_that_expires_before_its_commit_is_not_applied(tenant):
    handoff = await tenant.reach("created")
    until = now() + timedelta(seconds=1)
    arguments = await tenant.commit_arguments(
        tenant.sign("omar", "approve", handoff, valid_until=until)
    )
    await asyncio.sleep(1.01)
    await tenant.ledger.write(commit, *arguments)
    assert await tenant.get(handoff.id) == handoff


@both
async def test_a_refusal_made_final_meanwhile_stops_a_queued_copy(tenant):
    created = await tenant.reach("created")
    early = tenant.sign("reviewer", "claim", created, version=3)
    await tenant.ledger.write(commit_refusals, batch_of(early))
    await tenant.accepted(tenant.sign("omar", "approve", created))
    await tenant.refused(early, "stale_version")


@both
async def test_a_commit_that_fails_at_its_end_leaves_nothing(tenant):
    arguments = await tenant.commit_arguments(
        tenant.sign("triage", "verify", await tenant.reach("completed"))
    )
    before = tenant.record()

    def failing(db):
        assert commit(db, *arguments).receipt
        gone = {"sqlite": "* FROM a_disk_that_is_gone"}
        cut_off = "pg_terminate_backend(pg_backend_pid())"
        db.exec_driver_sql(f"SELECT {gone.get(db.dialect.name, cut_off)}")

    with pytest.raises(LedgerError):
        await tenant.ledger.write(failing)
    assert tenant.record() == before
    assert (await tenant.ledger.write(commit, *arguments)).events


@both
async def test_the_refusal_log_is_bounded_and_forgeries_cannot_flush_it(tenant):
    handoff = await tenant.reach("created")
    await tenant.refused(tenant.sign("eve", "approve", handoff), "not_allowed")
    forged = batch_of(tenant.sign(tenant.new_signer("omar"), "approve", handoff))
    for _ in range(KEPT_PER_HANDOFF + 5):
        await tenant.ledger.write(commit_refusals, forged)
    real, *others = await tenant.refusals(handoff.id)
    assert (real.signer, real.version, real.state_hash) == ("eve", 1, digest_of(handoff))
    assert [each.number for each in others] == list(range(7, KEPT_PER_HANDOFF + 7))


@both
async def test_the_migrations_give_exactly_the_tables(tenant):
    def differences(db):
        return compare_metadata(MigrationContext.configure(db), metadata)

    assert await tenant.ledger.read(differences) == []


def test_a_ledger_from_a_newer_release_is_refused(tmp_path):
    path = tmp_path / "100% ours.db"
    Ledger(path).close()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(LedgerError, match="newer release"):
        Ledger(path)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "ledger.db"
    path.write_text("my notes\n" * 100)
    with pytest.raises(LedgerError, match="not a ledger"):
        Ledger(path)
    assert path.read_text() == "my notes\n" * 100
