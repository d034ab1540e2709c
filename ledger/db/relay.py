"""Relaying wake-ups and shared counts between processes, by PostgreSQL's LISTEN and NOTIFY.

A lost wake-up only means waiting for the next poll. Wake-ups are sent after the commit, because
NOTIFY inside it would make all commits queue for one lock.

LISTEN belongs to a session, so it cannot work behind a pooler such as PgBouncer. There a process
subscribes in the `tickets` table instead, and polls for its own copy of each message.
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

from ...core.base.times import to_iso
from .dialects import CONNECTION_OPTIONS, postgresql_url
from .wakeups import SharedCounts, Topic, Wakeups

_Connection = psycopg.AsyncConnection[Any]

_log = logging.getLogger(__name__)
_CHANNEL = "handoff_wakeups"
_ITEMS_PER_MESSAGE = 20  # topics or counts, so that a message stays within 8,000 bytes
_PAUSE = 1  # seconds
_BATCH_DELAY = 0.05  # seconds, for counts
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
async def relaying(address: str, wakeups: Wakeups, counts: SharedCounts) -> AsyncIterator[None]:
    relay, before = _Relay(address, wakeups, counts), (wakeups.broadcast, counts.broadcast)
    wakeups.broadcast, counts.broadcast = relay.send, relay.count
    running = [asyncio.create_task(relay.keep_connected(it)) for it in (relay.listen, relay.notify)]
    try:
        yield
    finally:
        (wakeups.broadcast, counts.broadcast), relay.is_open = before, False
        for each in running:
            each.cancel()
        await asyncio.wait(running)


class _Relay:
    is_open = True
    """False after shutdown. Cancelling is not enough: a simultaneous error can swallow that."""

    def __init__(self, address: str, wakeups: Wakeups, counts: SharedCounts) -> None:
        url = postgresql_url(address).set(drivername="postgresql")
        self._address, self._wakeups = url.render_as_string(hide_password=False), wakeups
        self._name = f"relay {secrets.token_hex(8)}"
        self._waiting, self._has_pending = set[Topic](), asyncio.Event()
        self._shared_counts, self._counts = counts, Counter[str]()

    def count(self, name: str) -> None:
        if not self._counts:
            asyncio.get_running_loop().call_later(_BATCH_DELAY, self._has_pending.set)
        self._counts[name] += 1

    def send(self, topics: set[Topic]) -> None:
        if topics:
            self._waiting |= topics
            self._has_pending.set()

    async def keep_connected(self, job: Callable[[_Connection], Awaitable[None]]) -> None:
        while self.is_open:
            try:
                db = await _Connection.connect(self._address, autocommit=True, **CONNECTION_OPTIONS)
                async with db:
                    await job(db)
            except psycopg.Error:
                _log.warning("Cannot relay wake-ups through PostgreSQL; falling back to polling.")
                self._counts.clear()  # they would be stale by the time they arrived
                await asyncio.sleep(_PAUSE * self.is_open)

    async def listen(self, db: _Connection) -> None:
        if await _is_pooled(db):
            await self._poll(db)
            return
        await db.execute(f"LISTEN {_CHANNEL}")
        self._wakeups.wake_all()  # in case any were missed
        async for notification in db.notifies():
            self._receive(notification.payload)

    async def _poll(self, db: _Connection) -> None:
        await self._subscribe(db)
        self._wakeups.wake_all()  # in case any were missed
        while self.is_open:
            renew_at = time.monotonic() + _SUBSCRIPTION.total_seconds() / 3
            while self.is_open and time.monotonic() < renew_at:
                async for message, _ in await db.execute(_COLLECT, (self._name,)):
                    self._receive(message)
                await asyncio.sleep(_POLL)
            await self._subscribe(db)

    async def _subscribe(self, db: _Connection) -> None:
        now = datetime.now(UTC)
        times = {"now": to_iso(now), "until": to_iso(now + _SUBSCRIPTION)}
        await db.execute(_SUBSCRIBE, {"me": self._name, **times})

    def _receive(self, message: str) -> None:
        with suppress(ValueError, TypeError):  # anyone on the database can notify
            sender, topics, counts = json.loads(message)
            if sender != self._name:
                self._wakeups.wake(map(tuple, topics))
                for name, count in counts:
                    self._shared_counts.receive(str(name), int(count))

    async def notify(self, db: _Connection) -> None:
        while self.is_open and await self._has_pending.wait():
            self._has_pending.clear()
            topics, self._waiting = list(self._waiting), set()
            counts, self._counts = list(self._counts.items()), Counter()
            messages = [[self._name, some, []] for some in _chunks(topics)]
            messages += [[self._name, [], some] for some in _chunks(counts)]
            sender = {"me": self._name, "now": to_iso(datetime.now(UTC))}
            for message in messages:
                await db.execute(_SEND, sender | {"message": json.dumps(message)})


async def _is_pooled(db: _Connection) -> bool:
    """Detect a pooler: it reports a made-up backend process id when a client connects."""
    found = await db.execute("SELECT pg_backend_pid()")
    return await found.fetchone() != (db.info.backend_pid,)


def _chunks(items: list[Any]) -> list[list[Any]]:
    return [items[at : at + _ITEMS_PER_MESSAGE] for at in range(0, len(items), _ITEMS_PER_MESSAGE)]
