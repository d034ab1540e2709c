"""SQLite's file after an erasure, byte by byte."""

import asyncio
import random
import re
import sqlite3
from contextlib import closing

from handoff_workbench.ledger import Ledger
from handoff_workbench.ledger.db.scrubbing import mark_due

from ..live import eventually


def churn(db):
    """Rows of many sizes, deleted so that the others move between pages. Returns those kept."""
    chance, kept = random.Random(5), []
    db.exec_driver_sql("CREATE TABLE notes (number INTEGER PRIMARY KEY, body TEXT)")
    for start in range(0, 12_000, 200):
        numbers = range(start, start + 200)
        sizes = chance.choices([10, 30, 60, 100, 300, 1500], k=200)
        rows = [(n, f"NOTE{n:06}" + "x" * size) for n, size in zip(numbers, sizes, strict=True)]
        db.exec_driver_sql("INSERT INTO notes VALUES (?, ?)", rows)
        kept += numbers
        chance.shuffle(kept)
        db.exec_driver_sql("DELETE FROM notes WHERE number = ?", [(n,) for n in kept[:120]])
        del kept[:120]
    mark_due(db)
    return set(kept)


def notes_in(folder):
    data = b"".join(each.read_bytes() for each in folder.glob("ledger.db*"))
    return set(map(int, re.findall(rb"NOTE(\d{6})", data)))


async def test_no_copy_of_a_deleted_row_is_left_in_any_page(tmp_path):
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        kept = await ledger.write(churn)
        assert await ledger.scrub()
        assert notes_in(tmp_path) == kept


async def test_what_a_reader_held_up_is_finished_after_a_restart(tmp_path):
    path = tmp_path / "ledger.db"
    with closing(Ledger(path)) as ledger, closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM tenants").fetchall()
        kept = await ledger.write(churn)
        assert not await ledger.scrub()
        ledger.close()

        async def is_finished():
            return reader.execute("PRAGMA user_version").fetchone() == (0,)

        with closing(Ledger(path)) as restarted:
            scrubbing = asyncio.create_task(restarted.keep_scrubbing())
            reader.rollback()
            await eventually(is_finished)
            scrubbing.cancel()
            assert notes_in(tmp_path) == kept
