"""Printing: text for a person, or JSON for a program."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..client.files import write_file
from ..core.text import visible


def show(as_json: bool, data: object, *lines: str) -> None:
    if as_json:
        print_json(data)
    else:
        print(*lines, sep="\n")


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))  # ASCII only, so no text in it can steer a terminal


def deliver(document: str, out: str | None, as_json: bool, what: str) -> None:
    """A JSON document goes to the file if one is named, and otherwise to standard output."""
    if out is None:
        print_json(json.loads(document))
    else:
        write_file(Path(out), document)
        show(as_json, {"file": out}, f"Wrote {what} to {visible(out)}.")


def note(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


def columns(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Aligned, and never wrapped or cut, so that an id can always be copied."""
    cells = [[visible(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def one_line(value: object, limit: int | None = None) -> str:
    text = visible(json.dumps(value, ensure_ascii=False))
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… ({len(text) - limit:,} more characters)"
