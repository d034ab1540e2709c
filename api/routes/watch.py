"""One stream for many waits and guards, so that a client needs few connections."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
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

_BATCH_SIZE = 25  # items in one transaction, so that other requests get their turn
_ACTION_POLL = 30  # seconds; with no worker, an action's event does not reach the feed


async def _watchlist(request: Request, _: StreamReader) -> Watchlist:
    return Watchlist.of(parse_json(await read_body(request, limits.COMMAND_BYTES)))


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
        items = dict(enumerate(asked.items))
        topics = await service.ledger.read(_topics, reader, items)
        everything = {topic for each in topics.values() for topic in each}
        periods = {index: it for index, item in items.items() if (it := _period(item))}
        period, due = min(periods.values(), default=float("inf")), list(items)
        has_waits = not all(isinstance(item, WatchedLink) for item in asked.items)
        with service.ledger.wakeups.watch(*everything) as watch:
            async with service.feed.following(reader.tenant) if has_waits else nullcontext():
                poll_at = time.monotonic() + period
                while items and (left := seconds_left(service, reader)):
                    for start in range(0, len(due), _BATCH_SIZE):
                        batch = {index: items[index] for index in due[start : start + _BATCH_SIZE]}
                        updates = await _read(service, reader, batch)
                        yield ServerSentEvent(raw_data=updates.text())
                        for each in updates.items:
                            if each.done:
                                del items[each.index]
                    if not items or service.closing:
                        return
                    woken = await watch.notified(min(left, poll_at - time.monotonic()))
                    polled: Collection[int] = ()
                    if time.monotonic() >= poll_at:
                        polled, poll_at = periods, time.monotonic() + period
                    due = [at for at in items if at in polled or woken.keys() & topics[at]]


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

    return {index: of(item) for index, item in items.items()}


async def _read(service: Service, reader: Reader, items: dict[int, Watched]) -> Updates:
    def updates(db: Connection) -> Updates:
        as_of, current = datetime.now(UTC), reader_for(db, reader.token)
        found = {item: _update(db, current, item) for item in set(items.values())}
        numbered = (found[item].replace(index=index) for index, item in items.items())
        return Updates(as_of=as_of, items=tuple(numbered))

    await asyncio.sleep(0)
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
