"""The limit on streams and long polls, each of which holds one of the process's open files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..core.authority.refusals import Code, refuse
from ..ledger.read.reader import Reader
from ..monitoring.open_files import file_limit

_MOST = 20_000  # however many files are allowed, since each also takes memory
_FEW = 8  # about what one client needs

leave_queue: ContextVar[Callable[[], None]] = ContextVar("leave_queue", default=lambda: None)
"""Takes the current request out of its caller's queue. A long poll counts here instead."""


class StreamLimit:
    """Streams get half of the files, and one identity a quarter of those.

    The last quarter is kept for identities that hold few, so that several busy ones together
    cannot keep another's guard from being confirmed.
    """

    def __init__(self, files: int | None = None) -> None:
        self._total = min((files or file_limit()) // 2, _MOST)
        self._share = self._total // 4
        self._held, self._open = Counter[tuple[str, str]](), 0

    @contextmanager
    def holding(self, reader: Reader) -> Iterator[None]:
        who = (reader.tenant, reader.identity.name)
        if self._held[who] >= self._share:
            detail = f"{who[1]} has reached the limit of {self._share} open streams and long polls"
            advice = "Close some, or watch many things on one stream with POST /v1/watch."
            raise refuse(Code.RATE_LIMITED, detail, advice)
        if self._open >= self._total - (self._share if self._held[who] >= _FEW else 0):
            advice = "Try again, or ask whoever runs it to raise its limit on open files."
            raise refuse(Code.UNAVAILABLE, "the service has too many open streams", advice)
        self._held[who] += 1
        self._open += 1
        leave_queue.get()()
        try:
            yield
        finally:
            self._open -= 1
            self._held[who] -= 1
            if not self._held[who]:
                del self._held[who]
