"""Wake-ups and tallies between processes, by PostgreSQL's LISTEN and NOTIFY.

A wake-up that is lost costs a poll. They go after the commit, since within it NOTIFY would have all
commits queue for one lock.
"""

import asyncio
import json
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import psycopg

from .engines import WATCHFUL, postgresql_url
from .wakeups import Tally, Topic, Wakeups

_Line = psycopg.AsyncConnection[Any]

_log = logging.getLogger(__name__)
_CHANNEL = "handoff_wakeups"
_AT_ONCE = 20  # topics or counts, so that a message stays within 8,000 bytes
_PAUSE = 1  # seconds
_GATHERING = 0.05  # seconds, for counts


@asynccontextmanager
async def relaying(address: str, wakeups: Wakeups, tally: Tally) -> AsyncIterator[None]:
    relay, before = _Relay(address, wakeups, tally), (wakeups.pass_on, tally.pass_on)
    wakeups.pass_on, tally.pass_on = relay.send, relay.count
    running = [asyncio.create_task(relay.keep_at(job)) for job in (relay.listen, relay.notify)]
    try:
        yield
    finally:
        (wakeups.pass_on, tally.pass_on), relay.is_open = before, False
        for each in running:
            each.cancel()
        await asyncio.wait(running)


class _Relay:
    is_open = True
    """A cancellation alone can be lost in an error that comes at the same time."""

    def __init__(self, address: str, wakeups: Wakeups, tally: Tally) -> None:
        url = postgresql_url(address).set(drivername="postgresql")
        self._address, self._wakeups = url.render_as_string(hide_password=False), wakeups
        self._name, self._waiting, self._any = secrets.token_hex(8), set[Topic](), asyncio.Event()
        self._tally, self._counts = tally, Counter[str]()

    def count(self, name: str) -> None:
        if not self._counts:
            asyncio.get_running_loop().call_later(_GATHERING, self._any.set)
        self._counts[name] += 1

    def send(self, topics: set[Topic]) -> None:
        if topics:
            self._waiting |= topics
            self._any.set()

    async def keep_at(self, job: Callable[[_Line], Awaitable[None]]) -> None:
        while self.is_open:
            try:
                async with await _Line.connect(self._address, autocommit=True, **WATCHFUL) as db:
                    await job(db)
            except psycopg.Error:
                _log.warning("PostgreSQL relays no wake-ups just now; they come by polling.")
                self._counts.clear()  # they would be stale by the time they arrived
                await asyncio.sleep(_PAUSE * self.is_open)

    async def listen(self, db: _Line) -> None:
        await db.execute(f"LISTEN {_CHANNEL}")
        self._wakeups.wake_all()  # for what was missed
        async for heard in db.notifies():
            with suppress(ValueError, TypeError):  # anyone on the database can notify
                sender, topics, counts = json.loads(heard.payload)
                if sender != self._name:
                    self._wakeups.wake(map(tuple, topics))
                    for name, count in counts:
                        self._tally.hear(str(name), int(count))

    async def notify(self, db: _Line) -> None:
        while self.is_open and await self._any.wait():
            self._any.clear()
            topics, self._waiting = list(self._waiting), set()
            counts, self._counts = list(self._counts.items()), Counter()
            messages = [[self._name, some, []] for some in _in_parts(topics)]
            messages += [[self._name, [], some] for some in _in_parts(counts)]
            for message in messages:
                await db.execute("SELECT pg_notify(%s, %s)", (_CHANNEL, json.dumps(message)))


def _in_parts(items: list[Any]) -> list[list[Any]]:
    return [items[at : at + _AT_ONCE] for at in range(0, len(items), _AT_ONCE)]
