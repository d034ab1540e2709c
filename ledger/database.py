"""Opening the database, and running functions in its transactions."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError

from ..core.errors import HandoffError
from .migrations import upgrade
from .wakeups import SLOWEST_POLL, Wakeups

P = ParamSpec("P")
R = TypeVar("R")

_READERS = 2


class LedgerError(HandoffError):
    """The database cannot be used just now."""


class Ledger:
    """A write is all or nothing, and on disk before it returns. A read sees one moment."""

    def __init__(self, path: Path, first_poll: float = SLOWEST_POLL) -> None:
        """Poll sooner where the worker is another process, whose commits cannot wake us."""
        self.wakeups = Wakeups(first_poll)
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # No implicit transactions: `_run` begins each in the mode that it needs.
            connect_args={"isolation_level": None, "timeout": 10},
            pool_size=_READERS + 1,
            hide_parameters=True,  # errors are logged, and parameters hold context
        )
        event.listen(self._engine, "connect", _configure)
        self._readers = ThreadPoolExecutor(_READERS, "ledger-read")
        self._writer = ThreadPoolExecutor(1, "ledger-write")  # SQLite has one writer anyway
        try:
            self._run("BEGIN IMMEDIATE", upgrade)
        except CommandError:
            raise LedgerError(f"{path} is from a newer release; upgrade to open it") from None
        except DatabaseError as error:
            raise LedgerError(f"{path} is not a ledger: {error.orig}") from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        job = self._readers.submit(self._run, "BEGIN", lambda db: query(db, *args, **kwargs))
        return await asyncio.wrap_future(job)

    async def write(
        self, change: Callable[Concatenate[Connection, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        # The lock is taken before the first read, so what `change` reads cannot go stale.
        job = self._writer.submit(
            self._run, "BEGIN IMMEDIATE", lambda db: change(db, *args, **kwargs)
        )
        return await asyncio.wrap_future(job)

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._engine.dispose()

    def _run(self, begin: str, work: Callable[[Connection], R]) -> R:
        try:
            with self._engine.begin() as db:
                db.exec_driver_sql(begin)
                return work(db)
        except OperationalError as error:
            raise LedgerError(f"the ledger cannot be used: {error.orig}") from error


def _configure(connection: Any, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
