"""Capabilities and data classes: dotted names, and `crm.*` for all below `crm.`."""

import unicodedata

from ..errors import InvalidInput
from ..text import quoted, visible
from .patterns import Patterns


def name(text: str) -> str:
    """Strict, so that a stray space or an invisible character cannot slip past a `deny`."""
    text = unicodedata.normalize("NFC", text.strip())
    if "," in text or " " in text:
        raise InvalidInput(f"{quoted(text)} is not one name; write several as a list: [a, b]")
    if visible(text) != text or not all(text.split(".")):
        raise InvalidInput(f"{quoted(text)} is not a name such as repo.read")
    return text


def name_pattern(text: str) -> str:
    pattern = name(text)
    if pattern != "*" and "*" in pattern.removesuffix(".*"):
        raise InvalidInput(f"{quoted(pattern)}: a star stands alone, or last as in crm.*")
    return pattern


class Names(Patterns):
    def __init__(self, patterns: tuple[str, ...]) -> None:
        super().__init__(patterns)
        self._exact = frozenset(patterns)
        self._prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))

    def matches(self, value: str) -> bool:
        return value in self._exact or value.startswith(self._prefixes)

    def overlaps(self, other: "Names") -> bool:
        """Any two patterns are nested or apart."""
        return any(map(self.matches, other.patterns)) or any(map(other.matches, self.patterns))
