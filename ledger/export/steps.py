"""Long reads that go on in one short transaction after another."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row

from ...core.base import limits
from ...core.base.scratch import Scratch
from ..lookups import Query, SqlRecords

T = TypeVar("T")

Work = Generator[bytes, None, T]
"""A generator of output. It may pause at each `yield`, so it yields b"" while it has none."""

PAGE = 100  # rows
STEP_SECONDS = 0.02
STEP_BYTES = limits.MIB


class Reading:
    """One tenant's ledger, for `Work`. Never keep `db` or `stored` across a `yield`."""

    db: Connection

    def __init__(self, tenant: str, scratch: Scratch) -> None:
        self.tenant, self.scratch = tenant, scratch

    @property
    def stored(self) -> SqlRecords:
        return SqlRecords(self.db, self.tenant)

    def pages(
        self, query: Query, key: ColumnElement[int], after: int = -1, size: int | None = None
    ) -> Iterator[Sequence[Row[Any]]]:
        """Yield the rows in order of a unique `key`. Each page is read only when it is needed."""
        size = size or PAGE
        query = query.add_columns(key.label("page_key")).order_by(key).limit(size)
        while rows := self.db.execute(query.where(key > after)).all():
            yield rows
            if len(rows) < size:
                return
            after = rows[-1].page_key


class Steps:
    """Runs `Work`. Call `advance` in a new transaction each time, until `is_done`."""

    def __init__(self, reading: Reading, work: Callable[[Reading], Work[None]]) -> None:
        self._reading, self._work = reading, work(reading)
        self.is_done = False

    def advance(self, db: Connection) -> bytes:
        self._reading.db = db
        output, until = bytearray(), time.monotonic() + STEP_SECONDS
        for piece in self._work:
            output += piece
            if len(output) >= STEP_BYTES or time.monotonic() >= until:
                break
        else:
            self.is_done = True
        return bytes(output)


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, PAGE)):
        yield batch


def drained(queue: list[T]) -> Iterator[list[T]]:
    """Take batches from a queue until it is empty. The caller may add to it meanwhile."""
    while queue:
        batch = queue[-PAGE:]
        del queue[-PAGE:]
        yield batch
