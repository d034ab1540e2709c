"""Sharing a few streams among all the waits, or all the guards, of one connection.

A stream's list of items is fixed, since its requests may reach different processes. So new items
get a new stream, which also takes over the streams that are not much larger than itself. With N
items there are about log N streams, and each item moves about log N times. An item leaves its old
stream only once the new one has answered for it, so it is never unwatched.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ...core.authority.refusals import Refused
from ...core.protocol.watching import WATCHED_ITEMS, Watched, Watchlist
from ...core.views.replies import Update, Updates
from .clock import elapsed

_GROWTH = 4  # a stream takes over any that is less than this many times its size
_PAUSE = 0.2  # seconds


class Received(NamedTuple):
    update: Update
    read_at: float
    """The earliest time, by `elapsed`, at which the service read it, however long it took."""
    as_of: datetime


@dataclass(eq=False)
class _Subscriber:
    item: Watched
    inbox: asyncio.Queue[Received | Exception | None] = field(default_factory=asyncio.Queue)
    last: Received | None = None
    current: "_Stream | None" = None
    next: "_Stream | None" = None


@dataclass(eq=False)
class _Stream:
    subscribers: list[_Subscriber]
    """In the order of the request. Some may have left since."""
    members: set[_Subscriber]
    task: asyncio.Task[None] = field(init=False)
    abandoned: int = 0
    """How many have left while the service still watches for them."""

    def movable(self) -> list[_Subscriber]:
        return [each for each in self.members if (each.next or each.current) is self]


class SharedStreams:
    def __init__(self, open_stream: Callable[[Watchlist], AsyncGenerator[Updates, None]]) -> None:
        self._open_stream = open_stream
        self._streams: set[_Stream] = set()
        self._new: list[_Subscriber] = []

    async def wait(self, item: Watched) -> None:
        """Return once what the item waits for has happened. Dropped streams are resumed."""
        while True:
            async with aclosing(self.follow(item)) as updates:
                async for each in updates:
                    if each.update.done:
                        return
            await asyncio.sleep(_PAUSE)

    async def follow(self, item: Watched) -> AsyncGenerator[Received, None]:
        """Yield the item's updates, until it is done or its stream ends or is dropped.

        It always starts on a new stream, so following again is the way off a silent one.
        """
        subscriber = _Subscriber(item)
        self._enqueue([subscriber])
        try:
            while (received := await subscriber.inbox.get()) is not None:
                if isinstance(received, Exception):
                    raise received
                if received.update.refusal:
                    raise Refused(received.update.refusal)
                yield received
        finally:
            self._abandon(subscriber)

    def _enqueue(self, subscribers: list[_Subscriber]) -> None:
        if not self._new:
            asyncio.get_running_loop().call_soon(self._start)
        self._new += subscribers

    def _start(self) -> None:
        new, self._new = list(dict.fromkeys(self._new)), []
        for start in range(0, len(new), WATCHED_ITEMS):
            chosen = dict.fromkeys(new[start : start + WATCHED_ITEMS])
            for others in sorted((each.movable() for each in self._streams), key=len):
                if len(others) >= min(_GROWTH * len(chosen), WATCHED_ITEMS - len(chosen)):
                    break
                chosen |= dict.fromkeys(others)
            stream = _Stream(list(chosen), set(chosen))
            for each in chosen:
                self._leave(each, each.next)
                each.next = stream
            self._streams.add(stream)
            stream.task = asyncio.create_task(self._run(stream))

    async def _run(self, stream: _Stream) -> None:
        asked, first, failure = elapsed(), None, None
        try:
            watchlist = Watchlist(items=tuple(each.item for each in stream.subscribers))
            async with aclosing(self._open_stream(watchlist)) as events:
                async for event in events:
                    first = first or event.as_of
                    read_at = min(asked + (event.as_of - first).total_seconds(), elapsed())
                    for update in event.items:
                        self._deliver(stream, Received(update, read_at, event.as_of))
        except Exception as error:  # each subscriber raises it
            failure = error
        finally:
            self._streams.discard(stream)
            for each in list(stream.members):
                self._leave(each, stream)
                if not (each.current or each.next):
                    each.inbox.put_nowait(failure)

    def _deliver(self, stream: _Stream, received: Received) -> None:
        subscriber = stream.subscribers[received.update.index]
        if subscriber not in stream.members:
            return
        if received.update.done:
            subscriber.inbox.put_nowait(received)
            subscriber.inbox.put_nowait(None)
            self._leave(subscriber, stream)
            self._abandon(subscriber)
            return
        if subscriber.next is stream:
            last = subscriber.last if subscriber.current else None
            if last and (received.as_of < last.as_of or received.read_at < last.read_at):
                return  # the old stream has said something newer
            self._leave(subscriber, subscriber.current)
            subscriber.current, subscriber.next = stream, None
        subscriber.last = received
        subscriber.inbox.put_nowait(received)

    def _abandon(self, subscriber: _Subscriber) -> None:
        self._new = [each for each in self._new if each is not subscriber]
        for stream in filter(None, (subscriber.current, subscriber.next)):
            self._leave(subscriber, stream)
            stream.abandoned += 1
            if stream.abandoned > _GROWTH * len(stream.members) > 0:  # most of its work is wasted
                stream.abandoned = 0
                self._enqueue(stream.movable())

    def _leave(self, subscriber: _Subscriber, stream: _Stream | None) -> None:
        if stream is None:
            return
        if subscriber.current is stream:
            subscriber.current = None
        if subscriber.next is stream:
            subscriber.next = None
        stream.members.discard(subscriber)
        if not stream.members and stream in self._streams:
            self._streams.remove(stream)
            stream.task.cancel()
