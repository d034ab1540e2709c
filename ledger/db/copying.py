"""Copying a whole ledger into an empty one."""

from sqlalchemy import Connection, func, insert, select, tuple_

from ...core.base.errors import InvalidInput
from ..write.appending import prepare_positions
from .locks import lock_schema
from .tables import events, metadata

_AT_ONCE = 200  # rows; one can hold a megabyte
_LAST = select(events.c.tenant, func.max(events.c.position)).group_by(events.c.tenant)


def copy(target: Connection, source: Connection) -> int:
    """In the target's one transaction, so it gets all or nothing. Returns how many events."""
    lock_schema(target)
    if held := _heads(target):
        if held != _heads(source):  # else an earlier try got through, and its answer was lost
            raise InvalidInput("The database holds a ledger already. Name an empty one.")
        return _count(target)
    for table in metadata.sorted_tables:
        for rows in source.execute(select(table)).mappings().partitions(_AT_ONCE):
            target.execute(insert(table), [dict(row) for row in rows])
    for tenant, position in source.execute(_LAST):
        prepare_positions(target, tenant, start=position + 1)
    return _count(target)


def _heads(db: Connection) -> set[tuple[str, str]]:
    newest = tuple_(events.c.tenant, events.c.position).in_(_LAST)
    return {(row.tenant, row.hash) for row in db.execute(select(events).where(newest))}


def _count(db: Connection) -> int:
    return db.scalars(select(func.count()).select_from(events)).one()
