"""Printing: text for a person, or JSON for a program."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...client._local.files import read_file, write_file
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.text import visible


def show(as_json: bool, data: object, *lines: str) -> None:
    if as_json:
        print_json(data)
    else:
        print(*lines, sep="\n")


def announce(as_json: bool, data: object, *lines: str) -> None:
    """As JSON it is one line, since a program has to read it while we go on running."""
    print(json.dumps(data) if as_json else "\n".join(lines))


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))  # ASCII only, so no text in it can steer a terminal


def deliver(
    document: str, out: str | None, as_json: bool, what: str, private: bool = False
) -> None:
    """It goes to the file if one is named, and otherwise to standard output."""
    if out is None or out == "-":
        if document.startswith("{\n"):
            print_json(json.loads(document))
        else:
            print(document, end="")
        return
    path = Path(out).resolve()
    if path.exists() and not (path.is_file() and _is_like(path, document)):
        raise InvalidInput(f"{visible(out)} exists and holds something else. Name another file.")
    write_file(path, document, private=private)
    show(as_json, {"file": out}, f"Wrote {what} to {visible(out)}.")


def _is_like(path: Path, document: str) -> bool:
    """Whether the file is empty, or opens with the same key: an earlier export, to be replaced."""
    old = read_file(path, limits.BUNDLE_BYTES)[:100].decode(errors="replace")
    old, new = ("".join(each.split())[:9] for each in (old, document[:100]))
    return old in ("", new)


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
