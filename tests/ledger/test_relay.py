"""Two ledgers on one database stand for two processes."""

import asyncio
from contextlib import AsyncExitStack, closing

import psycopg

from handoff_workbench.ledger import Ledger
from handoff_workbench.ledger.db.relay import relaying
from handoff_workbench.ledger.db.wakeups import announce

from ..live import eventually


async def test_a_commit_wakes_another_process_even_after_its_connection_was_cut(new_database):
    address = new_database()
    async with AsyncExitStack() as stack:
        one, other = (stack.enter_context(closing(Ledger(address))) for _ in "ab")
        for ledger in (one, other):
            await stack.enter_async_context(relaying(address, ledger.wakeups, ledger.shared_counts))
        db = stack.enter_context(psycopg.connect(address, autocommit=True))
        others = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"

        async def both_listen():
            return len(db.execute(f"SELECT pid {others} AND state = 'idle'").fetchall()) == 2

        for _ in ("at first", "after the cut"):
            await eventually(both_listen)
            db.execute("NOTIFY handoff_wakeups, 'junk'")
            await asyncio.sleep(0.2)
            many = [("tenant", f"subject-{n:0200}") for n in range(100)]
            with other.wakeups.watch(many[-1]) as told, other.wakeups.watch(("else",)) as untold:
                await one.write(announce, *many)
                await asyncio.wait_for(told.woken.wait(), 30)
                assert not untold.woken.is_set()
            db.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")
