"""What a revision changed, so that an approver need not read the whole packet twice."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import JsonValue

from .encoding import canonical
from .events import Created, Event, Revised
from .model import Frozen, Location, path_of
from .packet import Packet


class Change(Frozen):
    key: str
    """Such as `authority.allow[0].recipients`."""
    removed: tuple[JsonValue, ...] = ()
    added: tuple[JsonValue, ...] = ()


def last_changes(events: Iterable[Event]) -> tuple[Change, ...]:
    """Since the last packet that anyone answered, so that no revision hides the one before it."""
    before = newest = None
    answered = False
    for event in events:
        if isinstance(event.fact, Created | Revised):
            before = newest if answered or before is None else before
            newest, answered = event.fact.packet, False
        elif newest and event.actor not in (None, newest.sender):
            answered = True
    return changes_between(before, newest) if before and newest else ()


def changes_between(before: Packet, after: Packet) -> tuple[Change, ...]:
    return tuple(_between(before.plain(), after.plain(), ()))


def _between(old: Any, new: Any, where: Location) -> Iterator[Change]:
    if canonical(old) == canonical(new):
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _between(old.get(key), new.get(key), (*where, key))
    elif _are_records(old) and _are_records(new) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _between(before, after, (*where, index))
    else:
        old, new = _items(old), _items(new)
        removed, added = [it for it in old if it not in new], [it for it in new if it not in old]
        if not (removed or added):  # only their order, number or type differs
            removed, added = old, new
        yield Change(key=path_of(where), removed=removed, added=added)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
