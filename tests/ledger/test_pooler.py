"""PostgreSQL behind PgBouncer in transaction mode, where no session outlasts a transaction."""

import asyncio
from contextlib import AsyncExitStack, closing

import psycopg
import pytest
from sqlalchemy import literal, select, text

from handoff_workbench.ledger import Ledger
from handoff_workbench.ledger.db.locks import _lock
from handoff_workbench.ledger.db.relay import relaying
from handoff_workbench.ledger.db.wakeups import announce

from ..live import eventually
from ..programs import handoff_id_in, run, run_json, up
from ..servers import pgbouncer

pytestmark = pytest.mark.slow


@pytest.fixture
def direct(new_database):
    return new_database()


@pytest.fixture
def pooled(direct):
    with pgbouncer(direct) as address:
        yield address


async def test_each_transaction_runs_its_own_statements_and_holds_the_lock_it_asked_for(pooled):
    held = text("SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()")

    def lock(db, number):
        _lock(db, "test", str(number), shared=number % 2 == 0)
        return db.scalar(select(literal(number))), db.scalars(held).all()

    with closing(Ledger(pooled)) as ledger:
        found = await asyncio.gather(*(ledger.write(lock, n) for n in range(200)))
    assert found == [(n, ["ExclusiveLock" if n % 2 else "ShareLock"]) for n in range(200)]


async def test_wakeups_and_counts_reach_every_process_with_or_without_the_pooler(direct, pooled):
    async with AsyncExitStack() as stack:
        ledgers, counts = [], []
        for address in (pooled, pooled, direct):
            ledgers.append(ledger := stack.enter_context(closing(Ledger(address))))
            ledger.shared_counts.receive = lambda name, count: counts.append((name, count))
            with ledger.wakeups.watch(("started",)) as watch:
                await stack.enter_async_context(
                    relaying(address, ledger.wakeups, ledger.shared_counts)
                )
                await asyncio.wait_for(watch.woken.wait(), 30)

        for sender, receiver in ((0, 1), (0, 2), (2, 0)) * 3:
            topic = ("tenant", f"{sender} to {receiver}")
            with ledgers[receiver].wakeups.watch(topic) as watch:
                await ledgers[sender].write(announce, topic)
                await asyncio.wait_for(watch.woken.wait(), 30)

        ledgers[0].shared_counts.broadcast("ana")

        async def both_others_counted():
            return counts == [("ana", 1)] * 2

        await eventually(both_others_counted)
        with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as db:
            left = "SELECT pg_listening_channels() UNION SELECT name FROM pg_prepared_statements"
            assert [db.execute(left).fetchall() for _ in range(6)] == [[]] * 6


def test_a_ledger_is_moved_migrated_checked_and_used_through_the_pooler(pooled, tmp_path):
    there = {"HANDOFF_DATABASE_URL": pooled}
    with up():
        run("handoff quickstart mine", cwd=tmp_path)
        name = handoff_id_in(run("handoff create mine/packet.yaml", cwd=tmp_path).stdout)
    assert run_json(["move-ledger"], **there)["events"] == 7
    run(["migrate"], **there)
    with up(**there):
        steps = f"handoff approve {name} --yes && python mine/receiver.py"
        run(f"{steps} && handoff verify {name} --as triage && handoff audit --replay", cwd=tmp_path)
        assert name in run(["export", "--since", "2020-01-01T00:00:00Z"]).stdout  # by a cursor
        assert "it keeps up" in run(["doctor"], **there).stdout
