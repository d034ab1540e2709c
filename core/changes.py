"""What a revision changed, so that an approver need not read the whole packet twice."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import JsonValue

from .events import Created, Event, Revised
from .model import Frozen, Location, path_of


class Change(Frozen):
    key: str
    """Such as `authority.allow[0].recipients`."""
    removed: tuple[JsonValue, ...] = ()
    added: tuple[JsonValue, ...] = ()


def last_changes(events: Iterable[Event]) -> tuple[Change, ...]:
    packets = [each.fact.packet for each in events if isinstance(each.fact, Created | Revised)]
    if len(packets) < 2:
        return ()
    return tuple(_between(packets[-2].plain(), packets[-1].plain(), ()))


def _between(old: Any, new: Any, where: Location) -> Iterator[Change]:
    if old == new:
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
        if not (removed or added):  # only their order or their number differs
            removed, added = old, new
        yield Change(key=path_of(where), removed=removed, added=added)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
