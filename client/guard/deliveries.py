"""Which results have reached their callers. That is what tells a repeat from a retry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

_CURRENT: ContextVar[tuple["Delivery", ...]] = ContextVar("deliveries", default=())


@dataclass(eq=False)
class Deliveries:
    """Shared by one client's guards on one link. Any thread may use it."""

    guards: set[object] = field(default_factory=set)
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
        """True for the one caller that gets the result as its own."""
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
        """They did not reach whoever asked for them, so the same call again is a retry."""
        while self._undo:
            self._undo.pop()()


@contextmanager
def delivery() -> Iterator[Delivery]:
    """For a proxy that passes results on. If the block raises, they count as not delivered."""
    current = Delivery()
    token = _CURRENT.set((*_CURRENT.get(), current))
    try:
        yield current
    except BaseException:
        current.failed()
        raise
    finally:
        _CURRENT.reset(token)


def if_not_delivered(undo: Callable[[], None]) -> None:
    for each in _CURRENT.get():
        each._undo.append(undo)
