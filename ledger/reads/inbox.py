"""A person's lists: what waits for them, what is escalated to them, what runs, what has ended."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, false, select

from ...core.action import ActionRecord, ActionState
from ...core.handoff import Handoff
from ...core.inbox import searchable, waits_for
from ...core.lifecycle import FINAL, HELD, OPEN, SENT_BACK, State
from ...core.registry import Role
from ..lookups import parsed
from ..tables import actions, handoffs, parties
from .handoffs import readable
from .reader import Paging, Reader, page_of

_AT_ONCE = 100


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
    """All that are given must hold."""

    text: str = ""
    sender: str = ""
    receiver: str = ""
    state: str = ""

    @property
    def words(self) -> list[str]:
        return self.text.casefold().split()


class Item(NamedTuple):
    position: int
    matter: Handoff | ActionRecord


def items(db: Connection, reader: Reader, box: Box, search: Search, paging: Paging) -> list[Item]:
    """Newest first, and one more than a page holds, if there is one."""
    query = _handoffs(reader, box, search)
    found = _walk(db, reader, handoffs, query, Handoff, paging)
    if box is Box.WAITING:
        both = heapq.merge(found, _actions(db, reader, search, paging), key=lambda it: -it.position)
        now = datetime.now(UTC)
        found = (each for each in both if waits_for(reader.identity, each.matter, now))
    return list(islice(found, paging.limit + 1))


def _handoffs(reader: Reader, box: Box, search: Search) -> Select[Any]:
    states = [each.value for each in STATES[box] if search.state in ("", each)]
    query = select(handoffs).where(readable(reader), handoffs.c.state.in_(states))
    for word in search.words:
        query = query.where(handoffs.c.words.contains(word, autoescape=True))
    for part in ("sender", "receiver"):
        if name := getattr(search, part):
            query = query.where(handoffs.c[part] == name)
    if box is Box.ESCALATED:
        return query.where(handoffs.c.owner == reader.identity.name)
    return query.where(_may_be_theirs(reader)) if box is Box.WAITING else query


def _may_be_theirs(reader: Reader) -> ColumnElement[bool]:
    """Rules out most of what `waits_for` would, without reading it."""
    me, state = reader.identity, handoffs.c.state
    party = exists().where(parties.c.handoff == handoffs.c.id, parties.c.identity == me.name)
    with_receiver = state.in_((State.OFFERED, *HELD))
    to_approve = state == State.CREATED if Role.APPROVER in me.roles else false()
    return to_approve | party.where(parties.c.receives | ~with_receiver)


def _actions(db: Connection, reader: Reader, search: Search, paging: Paging) -> Iterator[Item]:
    if Role.APPROVER not in reader.identity.roles or search.state not in ("", State.CREATED):
        return
    query = select(actions).filter_by(state=ActionState.WAITING.value)
    if search.sender:
        query = query.filter_by(giver=search.sender)
    if search.receiver:
        query = query.filter_by(holder=search.receiver)
    for each in _walk(db, reader, actions, query, ActionRecord, paging):
        if all(word in searchable(each.matter) for word in search.words):
            yield each


def _walk(
    db: Connection,
    reader: Reader,
    table: Table,
    query: Select[Any],
    model: type[Handoff | ActionRecord],
    paging: Paging,
) -> Iterator[Item]:
    page = paging.page
    while True:
        rows, frame = page_of(db, reader, table, query, Paging(_AT_ONCE, page))
        yield from (Item(row.position, parsed(row.body, model)) for row in rows)
        if (page := frame["next"]) is None:
            return
