"""Copying a whole ledger into an empty one."""

from sqlalchemy import Connection, func, insert, select, tuple_

from ...core.base.errors import InvalidInput
from ..write.appending import prepare_positions
from .locks import lock_schema
from .tables import events, metadata

_BATCH_SIZE = 200  # rows; one can hold a megabyte
_LAST = select(events.c.tenant, func.max(events.c.position)).group_by(events.c.tenant)


def copy(target: Connection, source: Connection) -> int:
    """Copy every table in one transaction of the target, and return the number of events."""
    lock_schema(target)
    if heads := _heads(target):
        if heads != _heads(source):  # if equal, an earlier try committed and its reply was lost
            raise InvalidInput("The database holds a ledger already. Name an empty one.")
        return _count(target)
    for table in metadata.sorted_tables:
        for rows in source.execute(select(table)).mappings().partitions(_BATCH_SIZE):
            target.execute(insert(table), [dict(row) for row in rows])
    for tenant, position in source.execute(_LAST):
        prepare_positions(target, tenant, start=position + 1)
    return _count(target)


def _heads(db: Connection) -> set[tuple[str, str]]:
    newest = tuple_(events.c.tenant, events.c.position).in_(_LAST)
    return {(row.tenant, row.hash) for row in db.execute(select(events).where(newest))}


def _count(db: Connection) -> int:
    return db.scalars(select(func.count()).select_from(events)).one()
