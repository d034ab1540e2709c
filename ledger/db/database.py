"""Opening the database, and running functions in its transactions."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from alembic.util import CommandError
from prometheus_client import Histogram
from sqlalchemy import Connection
from sqlalchemy.exc import (
    DatabaseError,
    DBAPIError,
    InterfaceError,
    InternalError,
    OperationalError,
)

from ...core.base.errors import HandoffError
from ...core.base.text import visible
from ...monitoring import metrics
from ..migrations import is_current, upgrade
from . import dialects, scrubbing
from .locks import Overtaken
from .statements import run_text
from .wakeups import SLOWEST_POLL, Tally, Topic, Wakeups, announcements

P = ParamSpec("P")
R = TypeVar("R")

_LONG_SCRUB = 5  # seconds
_READ_SECONDS, _WRITE_SECONDS = map(metrics.LEDGER_SECONDS.labels, ("read", "write"))


class LedgerError(HandoffError):
    """The database cannot be used just now."""


class Ledger:
    """A write is all or nothing, and on disk before it returns. A read sees one moment."""

    def __init__(
        self,
        place: Path | str,
        first_poll: float = SLOWEST_POLL,
        migrate: bool = True,
        patience: float | None = None,
    ) -> None:
        """`place` is a file for SQLite, or an address for PostgreSQL.

        Poll sooner where the worker is another process, whose commits cannot wake us. One process
        among many does not `migrate`, since the others may still need the old tables. A caller
        waits for `patience` seconds at most, so that no queue grows behind a database that hangs.
        """
        self._patience = patience
        self._next_scrub = 0.0
        self.tally = Tally()
        self.wakeups = Wakeups(first_poll)
        self._database = (
            dialects.sqlite(place) if isinstance(place, Path) else dialects.postgresql(place)
        )
        self._readers = ThreadPoolExecutor(self._database.readers, "ledger-read")
        self._writers = ThreadPoolExecutor(self._database.writers, "ledger-write")
        name = self._database.name
        advice = "" if isinstance(place, Path) else ". Check HANDOFF_DATABASE_URL."
        try:
            if migrate:
                self._write(upgrade)
            elif not self._run(self._database.begin_read, is_current):
                raise LedgerError(
                    f"{name} is empty, or has an older format."
                    " Run `handoff init` for the one, or `handoff migrate` for the other."
                )
        except CommandError:
            raise LedgerError(
                f"{name} has a format that this release does not know. A newer release may."
            ) from None
        except DatabaseError as error:
            raise LedgerError(f"{name} is not a ledger: {_cause(error)}{advice}") from None
        except LedgerError as error:
            raise LedgerError(f"{error}{advice if error.__cause__ else ''}") from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        begin = self._database.begin_read
        job = self._readers.submit(self._run, begin, lambda db: query(db, *args, **kwargs))
        return await self._outcome(job, _READ_SECONDS)

    async def look_up(
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """A read of a few rows by key. SQLite needs no lock for it, and less time than a thread."""
        if not self.is_sqlite:
            return await self.read(query, *args, **kwargs)
        with _READ_SECONDS.time():
            return self._run(self._database.begin_read, lambda db: query(db, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        job = self._writers.submit(self._write, lambda db: change(db, *args, **kwargs))
        result, topics = await self._outcome(job, _WRITE_SECONDS)
        self.wakeups.wake(topics)
        self.wakeups.pass_on(topics)
        return result

    @property
    def name(self) -> str:
        return self._database.name

    @property
    def is_sqlite(self) -> bool:
        return self._database.engine.dialect.name == "sqlite"

    async def scrub(self, wait: float = 1) -> bool:
        """On SQLite: whether erased data is gone from the files. Else `keep_scrubbing` retries."""
        job = self._writers.submit(self._scrub, wait)
        return await asyncio.wrap_future(job)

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
        # No write passes meanwhile, so a large file is rewritten for a tenth of the time at most.
        if (took := time.monotonic() - began) > _LONG_SCRUB:
            self._next_scrub = began + 10 * took
        return done

    def close(self) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        self._database.engine.dispose()

    async def _outcome(self, job: Future[R], seconds: Histogram) -> R:
        """A job that we give up on is dropped if it has not begun. If it has, it may yet commit."""
        try:
            with seconds.time():
                async with asyncio.timeout(self._patience):
                    return await asyncio.wrap_future(job)
        except TimeoutError:
            raise LedgerError(f"the ledger did not answer in {self._patience} s") from None

    def _write(self, change: Callable[[Connection], R]) -> tuple[R, set[Topic]]:
        def work(db: Connection) -> tuple[R, set[Topic]]:
            topics = announcements(db)
            return change(db), topics

        while True:  # a link comes into being only once
            with suppress(Overtaken):
                return self._run(self._database.begin_write, work)

    def _run(self, begin: str, work: Callable[[Connection], R]) -> R:
        try:
            with self._database.engine.begin() as db:
                run_text(db, begin)
                return work(db)
        except (OperationalError, InternalError, InterfaceError) as error:
            raise LedgerError(f"the ledger cannot be used: {_cause(error)}") from error


def _cause(error: DBAPIError) -> str:
    return visible(str(error.orig).partition("\n")[0])
