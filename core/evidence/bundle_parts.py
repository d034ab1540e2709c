"""A bundle's text and its digest, made one item at a time."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..base.encoding import canonical
from ..base.model import Frozen

BUNDLE_FORMAT: Literal["handoff-workbench.bundle.v1"] = "handoff-workbench.bundle.v1"

_Piece = tuple[bytes, Frozen | None, bytes]
"""Some punctuation, then an item for the file, and what stands for that item in the digest."""


@dataclass(frozen=True)
class Parts:
    """What a bundle holds. Each iterable is read once, and the pairs must be in order of id."""

    subjects: Sequence[str]
    trees: Sequence[str]
    attachments: Iterable[Frozen]
    entries: Iterable[tuple[Frozen | None, Sequence[str]]]
    """Each entry, with the hashes of its events."""
    checkpoint: str | None
    inclusions: Iterable[Frozen]
    receipts: Iterable[tuple[str, Frozen]]
    refusals: Iterable[tuple[str, Frozen]]
    statements: Iterable[tuple[str, Frozen]]

    def digest(self) -> str:
        """Return the digest that the seal covers."""
        running = hashlib.sha256()
        for _, _, sealed in self._pieces():
            running.update(sealed)
        return f"sha256:{running.hexdigest()}"

    def written(self, seal: Callable[[str], Frozen]) -> Iterator[bytes]:
        """Yield the file, with one item to a line. It is valid JSON only once it has its seal."""
        running = hashlib.sha256()
        for text, item, sealed in self._pieces():
            running.update(sealed)
            yield text + item.text().encode() if item else text
        yield b'\n"seal":%b}\n' % seal(f"sha256:{running.hexdigest()}").text().encode()

    def _pieces(self) -> Iterator[_Piece]:
        """Yield the keys in the digest's order. The file has the short ones first, for people."""
        form = b'"format":%b,' % canonical(BUNDLE_FORMAT)
        links = b'"subjects":%b' % canonical(list(self.subjects))
        links += b',"trees":%b' % canonical(list(self.trees)) if self.trees else b""
        yield b"{%b\n%b," % (form, links), None, b"{"
        yield from _section(b'"attachments":[', map(_item, self.attachments), b"],")
        hashes = ((b"", it, canonical(list(each))[1:-1]) for it, each in self.entries)
        yield from _section(b'"entries":[', hashes, b"],", required=True)
        yield b"", None, form
        if self.checkpoint is not None:
            opening = b'"log":{"checkpoint":%b,"inclusions":[' % canonical(self.checkpoint)
            yield from _section(opening, map(_item, self.inclusions), b"]},", required=True)
        yield from _section(b'"receipts":{', map(_member, self.receipts), b"},")
        yield from _section(b'"refusals":{', map(_member, self.refusals), b"},")
        yield from _section(b'"statements":{', map(_member, self.statements), b"},")
        yield b"", None, links + b"}"


def _item(item: Frozen) -> _Piece:
    return b"", item, item.canonical()


def _member(pair: tuple[str, Frozen]) -> _Piece:
    key = canonical(pair[0]) + b":"
    return key, pair[1], key + pair[1].canonical()


def _section(
    opening: bytes, pieces: Iterable[_Piece], closing: bytes, required: bool = False
) -> Iterator[_Piece]:
    """Yield a list or a mapping. An empty one is at its default, and so is left out."""
    is_open = False
    for text, item, sealed in pieces:
        before = b"," if is_open else opening
        yield b"%b%b\n%b" % (b"" if is_open else b"\n", before, text), item, before + sealed
        is_open = True
    if is_open or required:
        rest = closing if is_open else opening + closing
        yield rest, None, rest
