"""CSV that spreadsheets read as it was meant."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from .text import visible

_BOOLEAN_OR_DATE = re.compile(r"(?i)true|false|[a-z]+[ ./-]*[\d ,./-]+")
# Where a spreadsheet that splits at semicolons would find a formula.
_FORMULA_WITHIN = re.compile(r'(?<=;)(?=[\s"]*[=+@-])')


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    return "".join(csv_lines(header, rows))


def csv_lines(header: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yield CSV with a byte order mark, which spreadsheets need in order to detect UTF-8."""
    mark = "\ufeff"
    for row in chain([header], rows):
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(row)
        yield mark + line.getvalue()
        mark = ""


def as_text_cell(text: str) -> str:
    """Add an apostrophe where a spreadsheet would read a formula, number, date or boolean."""
    text = _FORMULA_WITHIN.sub("'", visible(text))
    is_words = text[:1].isalpha() and not _BOOLEAN_OR_DATE.fullmatch(text)
    return text if is_words or not text else f"'{text}"
