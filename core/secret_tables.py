"""Secrets in a table that is written as text, where the header row names the column."""

import re
from collections.abc import Iterator, Sequence

from .escapes import Span
from .secret_names import COLUMN_WORDS, is_secret, looks_like_a_password, naming, words_of

_QUOTED = r' *+"(?:[^"\n]|"")*+"'
_CELLS = {
    "\t": re.compile(rf"(?:^|\t)({_QUOTED}|[^\t]*+)"),
    "|": re.compile(r"(?:^|\|)([^|]*+)"),
    "│": re.compile(r"(?:^|│)([^│]*+)"),
    ",": re.compile(rf"(?:^|,)({_QUOTED}|[^,]*+)"),
    ";": re.compile(rf"(?:^|;)({_QUOTED}|[^;]*+)"),
    "  ": re.compile(r"(\S++(?: \S++)*+)"),
}
_LINE = re.compile(r"[^\r\n]++")
_RULE = re.compile(r"[-=+|:\s─-╿]*+")
_HEADING = re.compile(r"(?:[^\W\d]|#)[\w ./#-]{0,40}(?:\([\w %]{1,20}\))?|")
_HINT = re.compile("pass|pwd|secret|token|key|pin", re.IGNORECASE)
_DECORATION = " \"'`*"


def secret_columns(header: Sequence[object]) -> dict[int, str]:
    """The columns that a row names as secret. It is empty if the row is no header."""
    if not all(isinstance(cell, str) and _HEADING.fullmatch(cell) for cell in header):
        return {}
    names = [str(cell) for cell in header]
    columns = {n: name for n, name in enumerate(names) if naming(name)}
    filled = [name for name in names if name]
    if columns and len(filled) == 2 and naming(filled[0]) and not naming(filled[1]):
        # It may as well be a name with its value.
        ordinary = COLUMN_WORDS.intersection(words_of(filled[1]))
        return columns if ordinary and not looks_like_a_password(filled[1]) else {}
    return columns


def in_tables(text: str) -> Iterator[Span]:
    columns: dict[int, str] = {}
    cells, size = _CELLS[","], 0
    for line in _LINE.finditer(text):
        if columns and _RULE.fullmatch(line[0]):
            continue
        row = list(cells.finditer(line[0])) if columns else []
        if columns and len(row) == size:
            for n, name in columns.items():
                value = row[n][1].strip(_DECORATION)
                if is_secret(name, value):
                    start = line.start() + row[n].start(1) + row[n][1].index(value)
                    yield Span(start, start + len(value), "a password or key")
            continue
        if columns and len(row) > 1 and cells is not _CELLS["  "]:
            continue  # a ragged row does not end the table
        columns = {}
        if _HINT.search(line[0]) and (header := _header(line[0])):
            cells, size, columns = header


def _header(line: str) -> tuple[re.Pattern[str], int, dict[int, str]] | None:
    separator = next((each for each in _CELLS if each in line.strip(" ")), None)
    if separator is None or (separator in ",;" and (line[0] in " \t" or line[-1] in ",;")):
        return None  # the latter is a list of arguments or statements in source code
    names = [cell.strip(_DECORATION) for cell in _CELLS[separator].findall(line)]
    if separator != "\t" and any(len(name.split()) > 3 for name in names):
        return None
    # The table may start in mid-line, after a quote or a log's prefix.
    names[0] = re.split(r"[\"':=]", names[0])[-1].strip()
    if sum(map(bool, names)) < 2:
        return None
    return _CELLS[separator], len(names), secret_columns(names)
