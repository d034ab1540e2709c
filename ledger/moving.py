"""Copying a whole ledger into an empty one."""

from sqlalchemy import Connection, func, insert, select

from ..core.errors import InvalidInput
from .appending import prepare_positions
from .locks import lock_schema
from .tables import events, metadata, tenants

_AT_ONCE = 200  # rows; one can hold a megabyte


def copy(target: Connection, source: Connection) -> int:
    """In the target's one transaction, so it gets all or nothing. Returns how many events."""
    lock_schema(target)
    if target.scalar(select(tenants.c.name).limit(1)):
        raise InvalidInput("The database holds a ledger already. Name an empty one.")
    for table in metadata.sorted_tables:
        for rows in source.execute(select(table)).mappings().partitions(_AT_ONCE):
            target.execute(insert(table), [dict(row) for row in rows])
    last = select(events.c.tenant, func.max(events.c.position)).group_by(events.c.tenant)
    for tenant, position in source.execute(last):
        prepare_positions(target, tenant, start=position + 1)
    return target.scalars(select(func.count()).select_from(events)).one()
