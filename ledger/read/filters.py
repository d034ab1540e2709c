"""Finding the newest handoffs that match, in a time that does not grow with the ledger.

Each index keeps the handoffs of one state in order. So the newest of each state are read apart,
and then merged.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Exists,
    Row,
    Select,
    bindparam,
    exists,
    select,
    true,
)

from ...core.state import access
from ..db.tables import handoffs, parties
from .reader import Paging, Reader, framed, given, newest_first


class Shelf(NamedTuple):
    """The handoffs in these states. With `party`, those in which it receives, or not, or either."""

    states: Iterable[str]
    party: str | None = None
    receives: tuple[bool, ...] = (True, False)


def readable(reader: Reader) -> ColumnElement[bool]:
    """`access.may_read` as SQL."""
    sees_all = access.reads_every_handoff(reader.identity)
    return true() if sees_all else _has_party(reader.identity.name)


def all_readable(reader: Reader, states: Iterable[str]) -> Shelf:
    sees_all = access.reads_every_handoff(reader.identity)
    return Shelf(states, None if sees_all else reader.identity.name)


def page_from(
    db: Connection,
    reader: Reader,
    shelves: Iterable[Shelf],
    paging: Paging,
    columns: Select[Any],
    equal: Mapping[str, str | None],
    words: Iterable[str] = (),
) -> tuple[Sequence[Row[Any]], dict[str, Any]]:
    """Like `page_of`. `equal` is by the name of a column, and all the `words` must occur."""
    wanted = [readable(reader), *(handoffs.c.words.contains(it, autoescape=True) for it in words)]
    found = set[tuple[int, str]]()
    for shelf in shelves:
        query = _newest_on(shelf, reader, paging, given(equal)).where(*wanted)
        for state, receives in product(shelf.states, shelf.receives if shelf.party else [None]):
            rows = db.execute(query, {"state": str(state), "receives": receives}).all()
            found.update((position, name) for position, name in rows)
    newest = [name for _, name in heapq.nlargest(paging.limit + 1, found)]
    chosen = columns.where(handoffs.c.id.in_(newest)).order_by(handoffs.c.position.desc())
    return framed(db, reader, db.execute(chosen).all(), paging)


def _newest_on(
    shelf: Shelf, reader: Reader, paging: Paging, equal: dict[str, object]
) -> Select[int, str]:
    """A filter has an index of its own, which finds fewer than that of the parties."""
    table, receives = handoffs, parties.c.receives == bindparam("receives")
    if shelf.party and not equal:
        table = parties
        query = select(parties.c.position, handoffs.c.id).join_from(parties, handoffs)
        query = query.where(parties.c.identity == shelf.party, receives)
    else:
        query = select(handoffs.c.position, handoffs.c.id).filter_by(**equal)
        query = query.where(_has_party(shelf.party).where(receives)) if shelf.party else query
    return newest_first(query.where(table.c.state == bindparam("state")), reader, table, paging)


def _has_party(name: str) -> Exists:
    theirs = exists().where(parties.c.handoff == handoffs.c.id, parties.c.identity == name)
    return theirs.correlate_except(parties)
