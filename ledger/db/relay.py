"""Wake-ups and tallies between processes, by PostgreSQL's LISTEN and NOTIFY.

A wake-up that is lost costs a poll. They go after the commit, since within it NOTIFY would have all
commits queue for one lock.

LISTEN belongs to a session, so it cannot work behind a pooler such as PgBouncer. A process there
subscribes in `tickets` instead, and polls for the copy of each message that is left for it.
"""

import asyncio
import json
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from ...core.base.times import stamp
from .dialects import CONNECTION_OPTIONS, postgresql_url
from .wakeups import Tally, Topic, Wakeups

_Line = psycopg.AsyncConnection[Any]

_log = logging.getLogger(__name__)
_CHANNEL = "handoff_wakeups"
_AT_ONCE = 20  # topics or counts, so that a message stays within 8,000 bytes
_PAUSE = 1  # seconds
_GATHERING = 0.05  # seconds, for counts
_POLL = 0.025  # seconds
_SUBSCRIPTION = timedelta(seconds=30)

_NO_FLUSH = "set_config('synchronous_commit', 'off', true)"  # a crash may lose a wake-up
_SEND = f"""
    WITH copies AS (
        INSERT INTO tickets (id, holder, until, body)
        SELECT gen_random_uuid()::text, id, until, %(message)s FROM tickets
        WHERE holder = 'relay' AND until > %(now)s AND id <> %(me)s
    )
    SELECT pg_notify('{_CHANNEL}', %(message)s), {_NO_FLUSH}
"""
_SUBSCRIBE = """
    WITH expired AS (
        DELETE FROM tickets WHERE starts_with(holder, 'relay') AND until <= %(now)s AND id <> %(me)s
    )
    INSERT INTO tickets (id, holder, until, body) VALUES (%(me)s, 'relay', %(until)s, '')
    ON CONFLICT (id) DO UPDATE SET until = excluded.until
"""
_COLLECT = f"DELETE FROM tickets WHERE holder = %s RETURNING body, {_NO_FLUSH}"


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
        self._name = f"relay {secrets.token_hex(8)}"
        self._waiting, self._any = set[Topic](), asyncio.Event()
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
                db = await _Line.connect(self._address, autocommit=True, **CONNECTION_OPTIONS)
                async with db:
                    await job(db)
            except psycopg.Error:
                _log.warning("PostgreSQL relays no wake-ups just now; they come by polling.")
                self._counts.clear()  # they would be stale by the time they arrived
                await asyncio.sleep(_PAUSE * self.is_open)

    async def listen(self, db: _Line) -> None:
        if await _is_pooled(db):
            await self._poll(db)
            return
        await db.execute(f"LISTEN {_CHANNEL}")
        self._wakeups.wake_all()  # for what was missed
        async for heard in db.notifies():
            self._receive(heard.payload)

    async def _poll(self, db: _Line) -> None:
        await self._subscribe(db)
        self._wakeups.wake_all()  # for what was missed
        while self.is_open:
            renew_at = time.monotonic() + _SUBSCRIPTION.total_seconds() / 3
            while self.is_open and time.monotonic() < renew_at:
                async for message, _ in await db.execute(_COLLECT, (self._name,)):
                    self._receive(message)
                await asyncio.sleep(_POLL)
            await self._subscribe(db)

    async def _subscribe(self, db: _Line) -> None:
        now = datetime.now(UTC)
        times = {"now": stamp(now), "until": stamp(now + _SUBSCRIPTION)}
        await db.execute(_SUBSCRIBE, {"me": self._name, **times})

    def _receive(self, message: str) -> None:
        with suppress(ValueError, TypeError):  # anyone on the database can notify
            sender, topics, counts = json.loads(message)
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
            sender = {"me": self._name, "now": stamp(datetime.now(UTC))}
            for message in messages:
                await db.execute(_SEND, sender | {"message": json.dumps(message)})


async def _is_pooled(db: _Line) -> bool:
    """A pooler greets its clients with a process id of its own making."""
    found = await db.execute("SELECT pg_backend_pid()")
    return await found.fetchone() != (db.info.backend_pid,)


def _in_parts(items: list[Any]) -> list[list[Any]]:
    return [items[at : at + _AT_ONCE] for at in range(0, len(items), _AT_ONCE)]
