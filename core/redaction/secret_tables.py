"""Finding secrets in text tables, where the header row names the column."""

import re
from collections.abc import Iterator, Sequence

from .escapes import Decoded, Span
from .secret_assignments import NAMED
from .secret_names import (
    COLUMN_WORDS,
    Sensitivity,
    is_secret,
    looks_like_a_password,
    name_sensitivity,
    words_of,
)

_QUOTED = r' *+"(?:[^"\n]|"")*+"'
_CELLS = {
    "\t": re.compile(rf"(?:^|\t)({_QUOTED}|[^\t]*+)"),
    "|": re.compile(r"(?:^|\|)([^|]*+)"),
    "│": re.compile(r"(?:^|│)([^│]*+)"),
    ",": re.compile(rf"(?:^|,)({_QUOTED}|[^,]*+)"),
    ";": re.compile(rf"(?:^|;)({_QUOTED}|[^;]*+)"),
    "  ": re.compile(r"(\S++(?: \S++)*+)"),
}
_LINE = re.compile(r"[^\r\n\0]++|\0")
_STRING_END = re.compile(r"""\"|'(?![^,)}\]])|(?<![^\s(\[=:])'""")
_RULE = re.compile(r"[-=+|:\s─-╿]*+")
_HEADING = re.compile(r"(?:[^\W\d]|#)[\w ./#-]{0,40}(?:\([\w %]{1,20}\))?|")
_HINT = re.compile("pass|pwd|secret|token|key|pin")
_BRACKETED = re.compile(
    r"""[\[(]((?:"[^"\n]{0,400}+"|'[^'\n]{0,400}+'|[^\[\]()"']){1,1000}+)[\])]"""
)
_LITERAL = re.compile(r"""("[^"]*+"|'(?:[^']|'')*+'|[^,\s][^,]*+)""")
_HTML_ROW = re.compile(r"<tr\b[^<>]*+>((?:[^<]++|<(?!/?tr\b))*+)")
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*+>(?:\s*+<\w+>)?([^<]*+)")
_BETWEEN_ROWS = re.compile(
    r"""[\s,]*+(?:(?i:values)|["']?(?:rows|data|values|records)["']? ?[:=] ?\[)?\s*+"""
    r"|(?:\s|</?t\w++>)*+"
)
_ONE_COLUMN = re.compile(
    r"(?m)(?:^|(?<=\0)) {0,40}+([\w-]{3,40}+):? {0,40}+(?:\r?\n-{3,200}+)?(?=\r?\n)"
)
_ONE_CELL = re.compile(r"\r?\n {0,40}([^\s(=:\0]{6,200}+) {0,40}(?![^\r\n\0])")
_DATA_FRAME = re.compile(r"(?m)(?:^|(?<=\0))(  [\w ]++)((?:\n[0-9]++ [^\n\0]++)++)")
_WORD = re.compile(r"(\S+)")
_DECORATION = " \"'`*"


def secret_columns(header: Sequence[object]) -> dict[int, str]:
    """Return the columns that a header row names as secret, or none if it is not a header."""
    if not all(isinstance(cell, str) and _HEADING.fullmatch(cell) for cell in header):
        return {}
    names = [str(cell) for cell in header]
    columns = {n: name for n, name in enumerate(names) if name_sensitivity(name)}
    filled = [name for name in names if name]
    if len(filled) == 2 and name_sensitivity(filled[0]) and not name_sensitivity(filled[1]):
        # The row could also be a name and its value.
        ordinary = COLUMN_WORDS.intersection(words_of(filled[1]))
        return columns if ordinary and not looks_like_a_password(filled[1]) else {}
    return columns


def table_spans(decoded: Decoded) -> Iterator[Span]:
    text = decoded.text
    if not _HINT.search(decoded.lower):
        return
    yield from _in_rows(text, _BRACKETED, _LITERAL)
    if "<tr" in text:
        yield from _in_rows(text, _HTML_ROW, _HTML_CELL)
    if "\n" in text:
        text = _with_strings_ended(decoded) if decoded.source else text
        yield from _in_lines(text)
        yield from _in_one_column(text)
        yield from _in_data_frames(text)


def _with_strings_ended(decoded: Decoded) -> str:
    """Replace the quotes around a string that contains escaped line breaks with NUL."""
    text, start, lines = decoded.text, 0, []
    for line in text.split("\n"):
        end = start + len(line)
        breaks = (at for at in (start - 1, end) if 0 <= at < len(text))
        width = max(map(decoded.width, breaks)) if '"' in line or "'" in line else 1
        chars = list(line) if width > 1 else []
        for quote in _STRING_END.finditer(line) if chars else ():
            if decoded.width(start + quote.start()) < width:
                chars[quote.start()] = "\0"
        lines.append("".join(chars) or line)
        start = end + 1
    return "\n".join(lines)


def _in_rows(text: str, rows: re.Pattern[str], cells: re.Pattern[str]) -> Iterator[Span]:
    """Find secrets in bracketed rows (JSON, Python, SQL's `INSERT`) or in HTML rows."""
    columns: dict[int, str] = {}
    size, end = 0, -100
    for row in rows.finditer(text):
        follows = row.start() - end < 60 and _BETWEEN_ROWS.fullmatch(text, end, row.start())
        end = row.end()
        if follows and columns:
            found = list(cells.finditer(text, *row.span(1)))
            for n, name in columns.items() if len(found) == size else ():
                if rows is _HTML_ROW or found[n][1].startswith(("'", '"')):
                    yield from _if_secret(name, found[n])
        elif not follows:
            names = cells.findall(row[1]) if _HINT.search(row[1].lower()) else []
            columns, size = secret_columns([it.strip(_DECORATION) for it in names]), len(names)


def _in_one_column(text: str) -> Iterator[Span]:
    for header in _ONE_COLUMN.finditer(text):
        at, level = header.end(), Sensitivity.POSSIBLE
        while (cell := _ONE_CELL.match(text, at)) and is_secret(header[1], cell[1], level):
            yield Span(*cell.span(1), NAMED)
            at = cell.end()


def _in_data_frames(text: str) -> Iterator[Span]:
    """Find secrets in pandas output: each row starts with its number, and cells align right."""
    for frame in _DATA_FRAME.finditer(text):
        ends = {it.end(): it[0] for it in re.finditer(r"\S+", frame[1]) if name_sensitivity(it[0])}
        for line in _LINE.finditer(text, *frame.span(2)) if ends else ():
            for cell in _WORD.finditer(text, *line.span()):
                yield from _if_secret(ends.get(cell.end() - line.start(), ""), cell)


def _if_secret(name: str, cell: re.Match[str], offset: int = 0) -> Iterator[Span]:
    value = cell[1].strip(_DECORATION)
    if is_secret(name, value):
        start = offset + cell.start(1) + cell[1].index(value)
        yield Span(start, start + len(value), NAMED)


def _in_lines(text: str) -> Iterator[Span]:
    columns: dict[int, str] = {}
    cells, size = _CELLS[","], 0
    for line in _LINE.finditer(text):
        if columns and _RULE.fullmatch(line[0]):
            continue
        row = list(cells.finditer(line[0])) if columns else []
        if columns and len(row) == size:
            for n, name in columns.items():
                yield from _if_secret(name, row[n], line.start())
            continue
        if columns and len(row) > 1 and cells is not _CELLS["  "]:
            continue  # a ragged row does not end the table
        columns = {}
        if _HINT.search(line[0].lower()) and (header := _header(line[0])):
            cells, size, columns = header


def _header(line: str) -> tuple[re.Pattern[str], int, dict[int, str]] | None:
    if len(line) > 10_000:
        return None
    line = line.replace("||", "|") if line.startswith("||") else line  # as Jira writes a header
    separator = next((each for each in _CELLS if each in line.strip(" ")), None)
    if separator is None or (separator in ",;" and (line[0] in " \t" or line[-1] in ",;")):
        return None  # no separator, or arguments or statements in source code
    names = [cell.strip(_DECORATION) for cell in _CELLS[separator].findall(line)]
    if separator != "\t" and any(len(name.split()) > 3 for name in names):
        return None
    # The table may start in mid-line, after a log's prefix.
    names[0] = re.split(r"[\"':=]", names[0])[-1].strip()
    if sum(map(bool, names)) < 2:
        return None
    return _CELLS[separator], len(names), secret_columns(names)
