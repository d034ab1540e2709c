"""A person's inbox: waiting, escalated, running and finished work."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection, select

from ...core.identity.members import Role
from ...core.state.action import UNRESERVED, ActionRecord
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import FINAL, HELD, OPEN, SENT_BACK, State
from ...core.views.inbox import search_text, waits_for
from ..db.tables import actions, handoffs
from ..lookups import SqlRecords, parsed
from .filters import ListFilter, all_readable, page_from
from .reader import PageRows, Paging, Reader, page_of

_AT_ONCE = 100
_BODIES = select(*handoffs.c["position", "body"])


class Box(StrEnum):
    WAITING = "waiting"
    ESCALATED = "escalated"
    RUNNING = "running"
    FINISHED = "finished"


STATES = {
    Box.WAITING: (State.CREATED, *SENT_BACK, State.APPROVED, State.OFFERED, *HELD, State.COMPLETED),
    Box.ESCALATED: (State.ESCALATED,),
    Box.RUNNING: OPEN,
    Box.FINISHED: FINAL,
}


@dataclass(frozen=True)
class Search:
    """Search terms. Every one that is given must match."""

    text: str = ""
    sender: str = ""
    receiver: str = ""
    state: str = ""

    @property
    def words(self) -> list[str]:
        return self.text.casefold().split()


class Item(NamedTuple):
    position: int
    subject: Handoff | ActionRecord


def items(db: Connection, reader: Reader, box: Box, search: Search, paging: Paging) -> list[Item]:
    """Return a page of items, newest first, plus one more if there is another page."""
    found: Iterable[Item] = _handoffs(db, reader, box, search, paging)
    if box is Box.WAITING:
        calls = _actions(db, reader, search, paging)
        found = heapq.merge(found, calls, key=lambda it: -it.position)
    stored = SqlRecords(db, reader.tenant)
    found = (Item(each.position, stored.recounted(each.subject)) for each in found)
    if box is Box.WAITING:
        now = datetime.now(UTC)
        found = (each for each in found if waits_for(reader.identity, each.subject, now))
    return list(islice(found, paging.limit + 1))


def _handoffs(
    db: Connection, reader: Reader, box: Box, search: Search, paging: Paging
) -> Iterator[Item]:
    states = {each for each in STATES[box] if search.state in ("", each)}
    equal = {
        "sender": search.sender or None,
        "receiver": search.receiver or None,
        "owner": reader.identity.name if box is Box.ESCALATED else None,
    }
    is_waiting, words = box is Box.WAITING, search.words
    filters = _waiting_filters(reader, states) if is_waiting else [all_readable(reader, states)]
    pages = partial(page_from, db, reader, filters, columns=_BODIES, equal=equal, words=words)
    return _walk(pages, Handoff, paging)


def _waiting_filters(reader: Reader, states: set[State]) -> list[ListFilter]:
    """Return filters that exclude most of what `waits_for` would, without loading it."""
    me = reader.identity
    return [
        ListFilter(states & {State.CREATED} if Role.APPROVER in me.roles else ()),
        ListFilter(states, me.name, receives=(True,)),
        ListFilter(states - {State.OFFERED, *HELD}, me.name, receives=(False,)),
    ]


def _actions(db: Connection, reader: Reader, search: Search, paging: Paging) -> Iterator[Item]:
    if Role.APPROVER not in reader.identity.roles or search.state not in ("", State.CREATED):
        return
    query = select(actions).where(actions.c.state.in_(UNRESERVED))  # an approval may be void
    if search.sender:
        query = query.filter_by(giver=search.sender)
    if search.receiver:
        query = query.filter_by(holder=search.receiver)
    for each in _walk(partial(page_of, db, reader, actions, query), ActionRecord, paging):
        if all(word in search_text(each.subject) for word in search.words):
            yield each


def _walk(
    pages: Callable[[Paging], PageRows], model: type[Handoff | ActionRecord], paging: Paging
) -> Iterator[Item]:
    page = paging.page
    while True:
        rows, cursors = pages(Paging(_AT_ONCE, page))
        yield from (Item(row.position, parsed(row.body, model)) for row in rows)
        if (page := cursors["next"]) is None:
            return
