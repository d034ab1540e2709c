"""One stream for many waits and guards, so that a client needs few connections."""

import heapq
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from ...core.authority.refusals import Refused
from ...core.base import limits
from ...core.base.encoding import parse_json
from ...core.base.ids import identity_subject
from ...core.protocol.watching import (
    Watched,
    WatchedAction,
    WatchedHandoff,
    WatchedLink,
    WatchedOffers,
    Watchlist,
)
from ...core.views.replies import Update, Updates
from ...ledger import LedgerError, read
from ...ledger.db.wakeups import Topic, chain_topic
from ...ledger.feed import offers_topic, subject_topic
from ...ledger.lookups import SqlRecords
from ...ledger.read.reader import Reader, reader_for
from ..openapi import body_of
from ..responses import documented, read_body
from ..service import Service, TheService
from .stream import StreamReader, seconds_left

router = APIRouter(tags=["Handoffs"], responses=documented(413))

_BATCH_SIZE = 25  # changed items, and as many polled ones, in one transaction
_ACTION_POLL = 30  # seconds; with no worker, an action's event does not reach the feed


async def _watchlist(
    request: Request, reader: StreamReader, service: TheService
) -> AsyncIterator[Watchlist]:
    asked = Watchlist.of(parse_json(await read_body(request, limits.COMMAND_BYTES)))
    with service.streams.watching(reader, len(asked.items)):
        yield asked


@router.post("/v1/watch", response_class=EventSourceResponse, openapi_extra=body_of(Watchlist))
async def watch_many(
    reader: StreamReader, service: TheService, asked: Annotated[Watchlist, Depends(_watchlist)]
) -> AsyncIterator[ServerSentEvent]:
    """Watch up to 1,000 links, handoffs, actions and your offers on one stream.

    An event's `data` is an `Updates`. Each item gets an update at once, and more until one is
    `done`. The stream ends when all are done, or when the token expires.
    """
    # The guards' clock starts here, however long the first statuses take.
    yield ServerSentEvent(raw_data=Updates(as_of=datetime.now(UTC), items=()).text())
    with suppress(LedgerError, Refused):  # too late for a status; the client gets it on resuming
        async with AsyncExitStack() as stack:
            if not all(isinstance(item, WatchedLink) for item in asked.items):
                await stack.enter_async_context(service.feed.following(reader.tenant))
            wakeups, schedule = service.ledger.wakeups, _Schedule(asked)
            watch = wakeups.new_watch()
            while schedule.items and (left := seconds_left(service, reader)):
                woken = await watch.notified(min(left, schedule.seconds_to_next()))
                if not (batch := schedule.next_batch(woken)):
                    continue
                await service.streams.pace(reader, len(set(batch.values())))
                if new := schedule.not_subscribed(batch):
                    topics = schedule.subscribe(await service.ledger.look_up(_topics, reader, new))
                    stack.enter_context(wakeups.watch(*topics, using=watch))
                updates = await _read(service, reader, batch)
                yield ServerSentEvent(raw_data=updates.text())
                for each in updates.items:
                    if each.done:
                        del schedule.items[each.index]


class _Schedule:
    """Which items of a stream to read next. One that has changed does not wait for the polls."""

    def __init__(self, asked: Watchlist) -> None:
        self.items = dict(enumerate(asked.items))
        """Those that are not done, by index."""
        self._changed = dict.fromkeys(self.items)
        self._subscribed, self._by_topic = set[int](), defaultdict[Topic, list[int]](list)
        self._periods = {at: period for at, it in self.items.items() if (period := _period(it))}
        now = time.monotonic()
        self._polls = sorted((now + period, index) for index, period in self._periods.items())

    def not_subscribed(self, batch: dict[int, Watched]) -> dict[int, Watched]:
        return {index: item for index, item in batch.items() if index not in self._subscribed}

    def subscribe(self, topics: dict[int, set[Topic]]) -> set[Topic]:
        """Note the items' topics, and return those that no earlier item had."""
        new = {topic for each in topics.values() for topic in each if topic not in self._by_topic}
        self._subscribed.update(topics)
        for index, each in topics.items():
            for topic in each:
                self._by_topic[topic].append(index)
        return new

    def seconds_to_next(self) -> float:
        if self._changed:
            return 0
        return self._polls[0][0] - time.monotonic() if self._polls else float("inf")

    def next_batch(self, woken: Iterable[Topic]) -> dict[int, Watched]:
        for topic in woken:
            self._changed.update((at, None) for at in self._by_topic[topic] if at in self.items)
        now, chosen = time.monotonic(), list(islice(self._changed, _BATCH_SIZE))
        for index in chosen:
            del self._changed[index]
        for _ in range(_BATCH_SIZE):
            if not self._polls or self._polls[0][0] > now:
                break
            if (index := heapq.heappop(self._polls)[1]) in self.items:
                chosen.append(index)
                heapq.heappush(self._polls, (now + self._periods[index], index))
        return {index: self.items[index] for index in chosen if index in self.items}


def _period(item: Watched) -> float | None:
    if isinstance(item, WatchedLink):
        return item.every
    return _ACTION_POLL if isinstance(item, WatchedAction) else None


def _topics(db: Connection, reader: Reader, items: dict[int, Watched]) -> dict[int, set[Topic]]:
    tenant, name = reader.tenant, reader.identity.name
    access = subject_topic(tenant, identity_subject(name))

    def of(item: Watched) -> set[Topic]:
        match item:
            case WatchedLink():
                chain = SqlRecords(db, tenant).chain(item.link)
                return {chain_topic(tenant, link) for link in ("", *(each.id for each in chain))}
            case WatchedHandoff():
                return {access, subject_topic(tenant, item.handoff)}
            case WatchedAction():
                return {access, subject_topic(tenant, item.action), (tenant, item.action)}
            case WatchedOffers():
                return {access, offers_topic(tenant, name)}

    found = {item: of(item) for item in set(items.values())}
    return {index: found[item] for index, item in items.items()}


async def _read(service: Service, reader: Reader, items: dict[int, Watched]) -> Updates:
    def updates(db: Connection) -> Updates:
        as_of, current = datetime.now(UTC), reader_for(db, reader.token)
        found = {item: _update(db, current, item) for item in set(items.values())}
        numbered = (found[item].replace(index=index) for index, item in items.items())
        return Updates(as_of=as_of, items=tuple(numbered))

    if all(isinstance(item, WatchedLink) for item in items.values()):
        return await service.ledger.look_up(updates)  # a revocation must not queue behind reads
    return await service.ledger.read(updates)


def _update(db: Connection, reader: Reader, item: Watched) -> Update:
    try:
        match item:
            case WatchedLink():
                status = read.chains.chain_status(db, reader, item.link, item.key)
                return Update(index=0, done=bool(status.halt), status=status)
            case WatchedHandoff():
                done = read.handoffs.cursor_of(db, reader, item.handoff) > item.after
            case WatchedAction():
                done = read.actions.action(db, reader, item.action).state != item.unless
            case WatchedOffers():
                done = read.handoffs.has_offer_after(db, reader, item.offers_after)
    except Refused as error:
        return Update(index=0, done=True, refusal=error.refusal)
    return Update(index=0, done=done)
