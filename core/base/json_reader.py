"""Reading a JSON document of any size, one value at a time, as strictly as `parse_json`."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from . import limits
from .encoding import check_nesting, parse_json
from .errors import InvalidInput

_SPACE = re.compile(r"[ \t\r\n]*")
_TOKEN = 16  # characters; a token that ends this near the end of the text may continue
_decode = json.JSONDecoder(parse_int=str).raw_decode  # only to find where a value ends


class JsonReader:
    """A cursor in a document. Enter an object or a list with `keys` or `items`, or take a `value`.

    `keys` does not detect a duplicate, since it would have to remember them all.
    """

    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks = iter(chunks)
        self._text, self._at, self._lines_before = "", 0, 0
        self._depth = 0

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                _, end = _decode(self._text, self._at)
            except RecursionError:
                raise limits.too_deep() from None
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                failure = self._error(error.msg.removesuffix(" at"), error.pos)
                if not (is_cut and self._read_more()):
                    raise failure from None
            else:
                source = self._text[self._at : end]
                if not (self._is_near_end(end) and self._read_more()):
                    self._at += len(source)
                    return self._parse(source)

    def items(self) -> Iterator[int]:
        """Yield each index of a list. Read the item before asking for the next."""
        return self._members("[", "]")

    def keys(self) -> Iterator[str]:
        """Yield each key of an object. Read its value before asking for the next."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._error("Expecting a key in double quotes", self._at)
            key = self.value()
            self._take(":")
            yield key

    def end(self) -> None:
        if self.peek():
            raise self._error("Extra data", self._at)

    def _members(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        index, self._depth = 0, self._depth + 1
        while self.peek() != closing:
            if index:
                self._take(",")
            yield index
            index += 1
        self._take(closing)
        self._depth -= 1

    def _parse(self, source: str) -> Any:
        value = parse_json(source)
        if source.count("{") + source.count("[") + self._depth > limits.NESTING:
            check_nesting(value, self._depth)
        return value

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._error(f"Expecting '{mark}'", self._at)
        self._at += 1

    def _is_near_end(self, at: int) -> bool:
        return at + _TOKEN > len(self._text)

    def _read_more(self) -> bool:
        """Double the unread text, so that a long value is not scanned once for each chunk."""
        unread = len(self._text) - self._at
        limits.within_bytes("a value in it", unread, limits.JSON_VALUE_BYTES)
        more, size = [], 0
        for chunk in self._chunks:
            more.append(chunk)
            if (size := size + len(chunk)) > unread:
                break
        if size:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return size > 0

    def _error(self, what: str, at: int) -> InvalidInput:
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        return InvalidInput(f"not JSON, or cut short: line {line:,}: {what}")
