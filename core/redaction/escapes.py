"""Decoding escaped text, while tracking where each character came from."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# A run of backslashes is one escape, so one pass undoes any number of levels.
_ESCAPE = re.compile(
    r"(?:\x1b|\\++(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,30}[A-Za-z]"
    r"|\\++(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt\"'/_*])?"
    r"|&(?:amp;){0,8}(?:quot|apos|lt|gt|amp|nbsp|#[0-9]{2,3}|#[xX][0-9a-fA-F]{2});"
    "|[\u00a0\u00ad\u200b-\u200d\u2060\ufeff\u2018\u2019\u201c\u201d\uff1a\uff1d]"
)
_PERCENT = re.compile(r"%(?:25){0,8}[0-9A-Fa-f]{2}")
_REPLACEMENTS = {"n": "\n", "r": "\r", "t": "\t", "\u00a0": " ", "\uff1a": ":", "\uff1d": "="}
_REPLACEMENTS |= dict.fromkeys("\u2018\u2019", "'") | dict.fromkeys("\u201c\u201d", '"')
_REPLACEMENTS |= dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


class Span(NamedTuple):
    start: int
    end: int
    what: str


@dataclass(frozen=True)
class Decoded:
    text: str
    source: "Decoded | None" = None
    offsets: tuple[int, ...] = (0,)
    """Where the text resumes after each escape."""
    source_offsets: tuple[int, ...] = (0,)

    @cached_property
    def lower(self) -> str:
        """The text in lower case with the same offsets, which `str.lower` does not guarantee."""
        return self.text.lower() if self.text.isascii() else self.text.translate(_LOWER)

    def original(self, offset: int) -> int:
        if self.source is None:
            return offset
        n = bisect_right(self.offsets, offset) - 1
        return self.source.original(self.source_offsets[n] + offset - self.offsets[n])

    def width(self, offset: int) -> int:
        """Return a character's length before decoding. A quote nested in a string is wider."""
        return self.original(offset + 1) - self.original(offset)

    def in_original(self, span: Span) -> Span:
        return Span(self.original(span.start), self.original(span.end), span.what)


def decodings(text: str) -> list[Decoded]:
    """Decode backslash escapes, entities and colour codes; then, separately, percent-encoding too.

    Both are needed: in `password=a%26b`, only the first shows where the value ends.
    """
    first = _unescaped(Decoded(text))
    second = _replaced(first, _PERCENT, lambda escape: chr(int(escape[-2:], 16)))
    return [first] if second is first else [first, _unescaped(second)]


def replace_spans(text: str, spans: list[Span], marker: str) -> str:
    """Replace each span with the marker. Overlapping spans get one marker."""
    parts: list[str] = []
    done = 0
    for start, end, _ in sorted(spans):
        if start >= done:
            parts += (text[done:start], marker)
        done = max(done, end)
    return "".join(parts) + text[done:]


def _unescaped(source: Decoded) -> Decoded:
    once = _replaced(source, _ESCAPE, _decode_escape)
    # One escape can hide another, as in \u0026quot;
    return once if once is source else _replaced(once, _ESCAPE, _decode_escape)


def _decode_escape(escape: str) -> str:
    body = escape.lstrip("\\")
    if "[" in body:
        return ""
    if body.startswith("&"):
        return html.unescape("&" + body[1:].replace("amp;", "")) if body != "&amp;" else "&"
    if len(body) > 1:
        return chr(int(body[1:], 16))
    return _REPLACEMENTS.get(body, body or "\\")


def _replaced(source: Decoded, pattern: re.Pattern[str], meaning: Callable[[str], str]) -> Decoded:
    offsets, source_offsets = [0], [0]

    def replace(match: re.Match[str]) -> str:
        plain = meaning(match[0])
        offsets.append(offsets[-1] + match.start() - source_offsets[-1] + len(plain))
        source_offsets.append(match.end())
        return plain

    text = pattern.sub(replace, source.text)
    if text == source.text:
        return source
    return Decoded(text, source, tuple(offsets), tuple(source_offsets))
