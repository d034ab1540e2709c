"""Print text for a person, or JSON for a program."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from typer import Exit

from ...client._local.files import file_error, writing
from ...core.base.errors import InvalidInput
from ...core.base.text import visible


def show(as_json: bool, data: object, *lines: str) -> None:
    if as_json:
        print_json(data)
    else:
        print(*lines, sep="\n")


def announce(as_json: bool, data: object, *lines: str) -> None:
    """Print a start-up message. The JSON is one line, so a program can read it while we run."""
    print(json.dumps(data) if as_json else "\n".join(lines))


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))  # ASCII only, so it holds no terminal control codes


def write_document(
    document: str, out: str | None, as_json: bool, what: str, private: bool = False
) -> None:
    """Write a document to the file `out`, or to standard output if there is none."""
    if out in (None, "-") and document.startswith("{\n"):
        print_json(json.loads(document))
    else:
        write_chunks([document], out, as_json, what, private)


def write_chunks(
    chunks: Iterable[str], out: str | None, as_json: bool, what: str, private: bool = False
) -> None:
    """Write a document of any size. The first chunk must show what kind of document it is."""
    if out is None or out == "-":
        sys.stdout.writelines(chunks)
        return
    rest = iter(chunks)
    first = next(rest, "")
    with writing(output_path(out, first), private=private) as file:
        file.writelines(each.encode() for each in chain([first], rest))
    say_written(out, as_json, what)


def output_path(out: str, start: str) -> Path:
    """Return the path, if it is new, empty, or starts with `start` as an earlier export would."""
    path = Path(out).resolve()
    if path.exists() and not (path.is_file() and _is_same_kind(path, start)):
        raise InvalidInput(f"{visible(out)} exists and holds something else. Name another file.")
    return path


def say_written(out: str, as_json: bool, what: str) -> None:
    show(as_json, {"file": out}, f"Wrote {what} to {visible(out)}.")


def as_ascii(json_text: str) -> str:
    """Escape JSON text as `print_json` does, so that it holds no terminal control codes."""
    return re.sub(r"[^\t\r\n -~]+", lambda match: json.dumps(match[0])[1:-1], json_text)


def _is_same_kind(path: Path, document: str) -> bool:
    try:
        with path.open("rb") as file:
            old = file.read(100).decode(errors="replace")
    except OSError as error:
        raise file_error(path, "read", error) from None
    old, new = ("".join(each.split())[:9] for each in (old, document[:100]))
    return old in ("", new)


def note(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


def confirm(question: str, if_not: str = "Nothing changed.", in_a_script: str = "--yes.") -> None:
    """Ask on standard error, and exit unless the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        note(f"\nThere was no answer. In a script, pass {in_a_script}")
    if answer.strip().lower() not in ("y", "yes"):
        note(if_not)
        raise Exit(1)


def columns(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Align rows in columns. Nothing is wrapped or cut, so an id can always be copied."""
    cells = [[visible(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def labelled(label: str, lines: Iterable[str]) -> list[tuple[str, str]]:
    """Return a row for each line, with the label beside the first."""
    return [("" if number else label, line) for number, line in enumerate(lines)]


def table(
    header: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str, page: int = 1
) -> list[str]:
    if rows:
        return columns([header, *rows])
    return [if_empty if page == 1 else f"There is no page {page}. Try an earlier one."]


def one_line(value: object, limit: int | None = None) -> str:
    text = visible(json.dumps(value, ensure_ascii=False))
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}… ({len(text) - limit:,} more characters)"


def more_hint(more: bool, page: int) -> list[str]:
    return [f"There are more: add --page {page + 1}, or raise --limit."] if more else []
