"""Opening the database, and running functions in its transactions."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from alembic.util import CommandError
from prometheus_client import Histogram
from sqlalchemy import Connection, exc

from ...core.base.errors import HandoffError
from ...core.base.text import visible
from ...monitoring import metrics
from ..migrations import is_current, upgrade
from . import dialects, scrubbing, writability
from .fair_pool import FairPool
from .locks import LockRace
from .statements import run_text
from .wakeups import SLOWEST_POLL, SharedCounts, Topic, Wakeups, begin_announcements

P = ParamSpec("P")
R = TypeVar("R")

_LONG_SCRUB = 5  # seconds
_READ_SECONDS, _WRITE_SECONDS = map(metrics.LEDGER_SECONDS.labels, ("read", "write"))


class LedgerError(HandoffError):
    """The database is unavailable."""


class Ledger:
    """The database. A write is atomic, and durable before it returns. A read sees one snapshot."""

    def __init__(
        self,
        location: Path | str,
        first_poll: float = SLOWEST_POLL,
        migrate: bool = True,
        timeout: float | None = None,
    ) -> None:
        """Open the ledger at `location`: a file for SQLite, or a URL for PostgreSQL.

        Lower `first_poll` if the worker is another process whose commits cannot wake this one. Do
        not `migrate` from one process among many, since the others may still need the old tables. A
        caller waits at most `timeout` seconds, so that no queue grows behind a hung database.
        """
        self._timeout = timeout
        self._next_scrub = 0.0
        self.was_full: float | None = None
        """When a write last failed for lack of space, by `time.monotonic`."""
        self.shared_counts = SharedCounts()
        self.wakeups = Wakeups(first_poll)
        if isinstance(location, Path):
            self._database, advice = dialects.sqlite(location), ""
        else:
            self._database, advice = dialects.postgresql(location), ". Check HANDOFF_DATABASE_URL."
        self._readers = FairPool(self._database.readers, "ledger-read")
        self._writers = FairPool(self._database.writers, "ledger-write")
        name = self._database.name
        try:
            if migrate:
                self._write(upgrade)
            elif not self._run(self._database.begin_read, is_current):
                raise LedgerError(
                    f"{name} is empty, or has an older format."
                    " Run `handoff init` if it is empty, or `handoff migrate` if it is older."
                )
        except CommandError:
            raise LedgerError(
                f"{name} has a format that this release does not know. Try a newer release."
            ) from None
        except exc.DatabaseError as error:
            raise LedgerError(f"{name} is not a ledger: {_cause(error)}{advice}") from None
        except LedgerError as error:
            raise LedgerError(f"{error}{advice if error.__cause__ else ''}") from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        begin = self._database.begin_read
        job = self._readers.submit(self._run, begin, lambda db: query(db, *args, **kwargs))
        return await self._await_job(job, _READ_SECONDS)

    async def look_up(
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Read a few rows by key. On SQLite this takes no lock, and is faster without a thread."""
        if not self.is_sqlite:
            return await self.read(query, *args, **kwargs)
        with _READ_SECONDS.time():
            return self._run(self._database.begin_read, lambda db: query(db, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        job = self._writers.submit(self._write, lambda db: change(db, *args, **kwargs))
        result, topics = await self._await_job(job, _WRITE_SECONDS)
        self.wakeups.wake(topics)
        self.wakeups.broadcast(topics)
        return result

    @property
    def name(self) -> str:
        return self._database.name

    @property
    def is_sqlite(self) -> bool:
        return self._database.engine.dialect.name == "sqlite"

    async def scrub(self, wait: float = 1) -> bool:
        """Remove erased data from SQLite's files. If this is false, `keep_scrubbing` retries."""
        return await asyncio.wrap_future(self._writers.submit(self._scrub, wait))

    async def keep_scrubbing(self) -> None:
        if not self.is_sqlite:
            await asyncio.Future()
        with self.wakeups.watch(scrubbing.DUE) as watch:
            while True:
                await self.scrub(wait=0.02)
                await watch.change()

    def _scrub(self, wait: float) -> bool:
        if (began := time.monotonic()) < self._next_scrub:
            return False
        done = scrubbing.scrub(self._database.engine, wait)
        # Scrubbing blocks writes, so spend at most a tenth of the time on a large file.
        if (took := time.monotonic() - began) > _LONG_SCRUB:
            self._next_scrub = began + 10 * took
        return done

    def close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        self._database.engine.dispose()

    async def _await_job(self, job: Future[R], seconds: Histogram) -> R:
        """Await a job. On a timeout a queued job is dropped, but a running one may still commit."""
        try:
            with seconds.time():
                async with asyncio.timeout(self._timeout):
                    return await asyncio.wrap_future(job)
        except TimeoutError:
            raise LedgerError(f"the ledger did not answer in {self._timeout} s") from None

    def _write(self, change: Callable[[Connection], R]) -> tuple[R, set[Topic]]:
        def work(db: Connection) -> tuple[R, set[Topic]]:
            topics = begin_announcements(db)
            return change(db), topics

        while True:  # this ends, because a link is created only once
            with suppress(LockRace):
                return self._run(self._database.begin_write, work)

    def _run(self, begin: str, work: Callable[[Connection], R]) -> R:
        try:
            with self._database.engine.begin() as db:
                run_text(db, begin)
                return work(db)
        except (exc.OperationalError, exc.InternalError, exc.InterfaceError) as error:
            if writability.is_full(error):
                self.was_full = time.monotonic()
            raise LedgerError(f"the ledger cannot be used: {_cause(error)}") from error


def _cause(error: exc.DBAPIError) -> str:
    return visible(str(error.orig).partition("\n")[0])
