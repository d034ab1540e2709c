"""Finding the newest matching handoffs, in a time that does not grow with the ledger.

Each index orders the handoffs within one state. So the newest of each state are read separately,
and then merged.
"""

import heapq
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Exists, Select, bindparam, exists, select, true

from ...core.state import access
from ..db.tables import handoffs, parties
from .reader import PageRows, Paging, Reader, newest_first, non_null, split_page


class ListFilter(NamedTuple):
    """Matches handoffs in `states`, and optionally by a `party` and whether it `receives`."""

    states: Iterable[str]
    party: str | None = None
    receives: tuple[bool, ...] = (True, False)


def readable(reader: Reader) -> ColumnElement[bool]:
    """Return `access.may_read` as an SQL condition."""
    sees_all = access.reads_every_handoff(reader.identity)
    return true() if sees_all else _has_party(reader.identity.name)


def all_readable(reader: Reader, states: Iterable[str]) -> ListFilter:
    sees_all = access.reads_every_handoff(reader.identity)
    return ListFilter(states, None if sees_all else reader.identity.name)


def page_from(
    db: Connection,
    reader: Reader,
    filters: Iterable[ListFilter],
    paging: Paging,
    columns: Select[Any],
    equal: Mapping[str, str | None],
    words: Iterable[str] = (),
) -> PageRows:
    """Return a page, as `page_of` does. `equal` maps columns to values; all `words` must occur."""
    wanted = [readable(reader), *(handoffs.c.words.contains(it, autoescape=True) for it in words)]
    found = set[tuple[int, str]]()
    for list_filter in filters:
        query = _newest_matching(list_filter, reader, paging, non_null(equal)).where(*wanted)
        roles = list_filter.receives if list_filter.party else [None]
        for state, receives in product(list_filter.states, roles):
            rows = db.execute(query, {"state": str(state), "receives": receives}).all()
            found.update((position, name) for position, name in rows)
    newest = [name for _, name in heapq.nlargest(paging.limit + 1, found)]
    chosen = columns.where(handoffs.c.id.in_(newest)).order_by(handoffs.c.position.desc())
    return split_page(db, reader, db.execute(chosen).all(), paging)


def _newest_matching(
    list_filter: ListFilter, reader: Reader, paging: Paging, equal: dict[str, object]
) -> Select[int, str]:
    """Build one filter's query. A column in `equal` has a more selective index than `parties`."""
    table, receives = handoffs, parties.c.receives == bindparam("receives")
    if list_filter.party and not equal:
        table = parties
        query = select(parties.c.position, handoffs.c.id).join_from(parties, handoffs)
        query = query.where(parties.c.identity == list_filter.party, receives)
    else:
        query = select(handoffs.c.position, handoffs.c.id).filter_by(**equal)
        if list_filter.party:
            query = query.where(_has_party(list_filter.party).where(receives))
    return newest_first(query.where(table.c.state == bindparam("state")), reader, table, paging)


def _has_party(name: str) -> Exists:
    theirs = exists().where(parties.c.handoff == handoffs.c.id, parties.c.identity == name)
    return theirs.correlate_except(parties)
