"""The limits on streams and long polls: on the open files, memory and reads that they take."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ..core.authority.refusals import Code, refuse
from ..ledger.read.reader import Reader
from ..monitoring.open_files import file_limit

_MOST = 20_000  # however many files are allowed, since each also takes memory
_FEW = 8  # about what one client needs
_MOST_ITEMS = 50_000  # on all the streams of one identity
_READS_A_SECOND = 500  # for one identity; about a fifth of a core

leave_queue: ContextVar[Callable[[], None]] = ContextVar("leave_queue", default=lambda: None)
"""Takes the current request out of its caller's queue. A long poll counts here instead."""


@dataclass
class _Held:
    streams: int = 0
    items: int = 0
    paid_at: float = field(default_factory=time.monotonic)
    """When the allowance will have covered the reads made so far."""
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)


class StreamLimit:
    """Streams get half of the files, and one identity a quarter of those.

    The last quarter is kept for identities that hold few, so that several busy ones together
    cannot keep another's guard from being confirmed.
    """

    def __init__(self, files: int | None = None) -> None:
        self._total = min((files or file_limit()) // 2, _MOST)
        self._share = self._total // 4
        self._held, self._open = dict[tuple[str, str], _Held](), 0

    @contextmanager
    def holding(self, reader: Reader) -> Iterator[None]:
        held = self._held.get(who := reader.tenant_and_name) or _Held()
        if held.streams >= self._share:
            detail = f"{who[1]} has reached the limit of {self._share} open streams and long polls"
            advice = "Close some, or watch many things on one stream with POST /v1/watch."
            raise refuse(Code.RATE_LIMITED, detail, advice)
        if self._open >= self._total - (self._share if held.streams >= _FEW else 0):
            advice = "Try again, or ask whoever runs it to raise its limit on open files."
            raise refuse(Code.UNAVAILABLE, "the service has too many open streams", advice)
        self._held[who] = held
        held.streams += 1
        self._open += 1
        leave_queue.get()()
        try:
            yield
        finally:
            self._open -= 1
            held.streams -= 1
            if not held.streams:
                del self._held[who]

    @contextmanager
    def watching(self, reader: Reader, items: int) -> Iterator[None]:
        """Count the items of a stream that the reader holds."""
        held = self._held[reader.tenant_and_name]
        if held.items + items > _MOST_ITEMS:
            detail = f"{reader.identity.name} would watch more than {_MOST_ITEMS:,} items"
            raise refuse(Code.RATE_LIMITED, detail, "Close some streams.")
        held.items += items
        try:
            yield
        finally:
            held.items -= items

    async def pace(self, reader: Reader, items: int) -> None:
        """Wait until a stream that the reader holds may read that many items.

        The rate limit counts a stream once, but it may go on reading. So an identity's streams
        take turns, and share one allowance, of which they can save up a second's worth.
        """
        held = self._held[reader.tenant_and_name]
        async with held.queue:
            await asyncio.sleep(held.paid_at - time.monotonic())
            cost = (1 + items) / _READS_A_SECOND  # the reader is loaded too
            held.paid_at = max(held.paid_at, time.monotonic() - 1) + cost
