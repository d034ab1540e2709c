"""Print tables and JSON that are too long to hold in memory."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ...core.base.scratch import Scratch
from ...core.base.text import visible


@dataclass(frozen=True)
class Members:
    """The keys and values of a JSON object, made as they are printed."""

    pairs: Iterable[tuple[str, object]]


def long_columns(rows: Iterable[Sequence[object]], scratch: Scratch) -> Iterator[str]:
    """Yield the lines that `columns` gives, indented."""
    cells, widths = scratch.log(), list[int]()
    for row in rows:
        cells.append(texts := [visible(str(cell)) for cell in row])
        widths = [max(each) for each in zip_longest(widths, map(len, texts), fillvalue=0)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_long_json(data: Mapping[str, object]) -> None:
    """Print as `print_json` does. A value may be `Members`, or an iterator for a list."""
    for piece in _pieces(Members(data.items()), "\n"):
        print(piece, end="")
    print()


def _pieces(value: object, newline: str) -> Iterator[str]:
    if isinstance(value, Members):
        items, brackets = ((f"{json.dumps(key)}: ", it) for key, it in value.pairs), "{}"
    elif isinstance(value, Iterator):
        items, brackets = (("", it) for it in value), "[]"
    else:
        yield json.dumps(value, indent=2).replace("\n", newline)
        return
    yield brackets[0]
    comma = ""
    for label, item in items:
        yield f"{comma}{newline}  {label}"
        yield from _pieces(item, f"{newline}  ")
        comma = ","
    yield (newline if comma else "") + brackets[1]
