"""Fill a ledger with copies of one finished handoff, which is quicker than running them.

A copy has rows of the real number and size, with new ids. Its signatures do not verify.
"""

import re
import secrets
from typing import Any

from sqlalchemy import Connection, Table, insert, select

from ..core.base.ids import handoff_id
from ..ledger.db import tables
from ..ledger.write.appending import last_cursor

Rows = dict[Table, list[dict[str, Any]]]


def rows_of(db: Connection, handoff: str) -> Rows:
    caused = select(tables.events.c.command).filter_by(subject=handoff)
    theirs = (
        tables.handoffs.c.id == handoff,
        tables.parties.c.handoff == handoff,
        tables.links.c.id == handoff,
        tables.budgets.c.link == handoff,
        tables.events.c.subject == handoff,
        tables.attachments.c.subject == handoff,
        tables.commands.c.digest.in_(caused),
    )
    return {
        each.left.table: [row._asdict() for row in db.execute(select(each.left.table).where(each))]
        for each in theirs
    }


def add_copies(db: Connection, rows: Rows, count: int) -> None:
    (handoff,), commands, events = (
        rows[each] for each in (tables.handoffs, tables.commands, tables.events)
    )
    own = [handoff["work"], *(each[part] for each in commands for part in ("digest", "key"))]
    copies: Rows = {table: [] for table in rows}
    start = last_cursor(db, handoff["tenant"]) + 1
    for first in range(start, start + count * len(events), len(events)):
        renamed = {old: re.sub(".{16}$", secrets.token_hex(8), old) for old in own}
        renamed[handoff["id"]] = handoff_id(handoff["tenant"], "copy", str(first))
        for table, originals in rows.items():
            for row in originals:
                copy = {column: renamed.get(value, value) for column, value in row.items()}
                place = first + row.get("number", 1) - 1
                copies[table].append(
                    copy | dict.fromkeys(row.keys() & {"position", "cursor"}, place)
                )
    for table, added in copies.items():
        db.execute(insert(table), added)
