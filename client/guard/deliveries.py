"""Tracking which results reached their callers, which distinguishes a repeat from a retry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

_CURRENT: ContextVar[tuple["Delivery", ...]] = ContextVar("deliveries", default=())


@dataclass(eq=False)
class Deliveries:
    """The delivery state that one client's guards on one link share. Thread-safe."""

    guards: set[object] = field(default_factory=set)
    until: datetime | None = None
    """When the link's authority expires, after which no call can repeat under it."""
    lost: set[str] = field(default_factory=set)
    """Actions with no key whose result did not reach its caller."""
    pending: dict[str, str] = field(default_factory=dict)
    """By fingerprint, the repeatable actions whose callers stopped waiting for an approval."""
    awaited: set[str] = field(default_factory=set)
    """The actions whose approval a caller is waiting for."""
    missed: dict[str, Any] = field(default_factory=dict)
    """By fingerprint, repeatable calls' undelivered results. The next action may outdate them."""
    _delivered: dict[str, list[object]] = field(default_factory=dict)

    @property
    def has_claims(self) -> bool:
        return bool(self._delivered)

    def claim(self, action_id: str, guard: object) -> bool:
        """Mark the result as delivered by `guard`. Return True only for the first caller."""
        mine = [guard]
        self.lost.discard(action_id)
        return self._delivered.setdefault(action_id, mine) is mine

    def release(self, action_id: str) -> None:
        self._delivered.pop(action_id, None)
        self.lost.add(action_id)

    def claimed_by(self, guard: object) -> list[str]:
        return [action for action, (owner,) in self._delivered.copy().items() if owner is guard]


class Delivery:
    """The results that guarded calls returned within one `delivery()` block."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def failed(self) -> None:
        """Mark the results as not delivered, so that the same call again counts as a retry."""
        while self._undo:
            self._undo.pop()()


@contextmanager
def delivery() -> Iterator[Delivery]:
    """Track the results that a proxy passes on. If the block raises, they count as undelivered."""
    current = Delivery()
    token = _CURRENT.set((*_CURRENT.get(), current))
    try:
        yield current
    except BaseException:
        current.failed()
        raise
    finally:
        _CURRENT.reset(token)


def on_delivery_failure(undo: Callable[[], None]) -> None:
    for each in _CURRENT.get():
        each._undo.append(undo)
