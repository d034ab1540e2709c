"""Capabilities and data classes: dotted names, and `crm.*` for every name under `crm.`."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

from ..base.errors import InvalidInput
from ..base.text import quoted, visible
from .patterns import Patterns

_BETWEEN_WORDS = re.compile(r"[\s_\u2010-\u2015-]")


def name(text: str) -> str:
    """Validate a name strictly, so a stray space or invisible character cannot bypass a `deny`."""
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


def plain_spelling(text: str) -> str:
    """Normalise a name, so `repo.force_push`, `repo.force-push` and `Repo.forcePush` are equal."""
    return _BETWEEN_WORDS.sub("", text).casefold()


class Names(Patterns):
    def __init__(self, patterns: tuple[str, ...]) -> None:
        super().__init__(patterns)
        self._exact = frozenset(patterns)
        self._prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))

    def matches(self, value: str) -> bool:
        return value in self._exact or value.startswith(self._prefixes)

    def overlaps(self, other: "Names") -> bool:
        """Return whether a name matches both sets. Any two patterns are nested or disjoint."""
        return any(map(self.matches, other.patterns)) or any(map(other.matches, self.patterns))

    @cached_property
    def wildcards(self) -> dict[str, str]:
        """The prefix before each star, mapped to its normalised spelling."""
        return {prefix: plain_spelling(prefix) for prefix in self._prefixes}

    def spellings_in(self, pattern: str, allowed: "Names") -> Iterator[str]:
        """Yield `pattern` as each wildcard of `allowed` that covers it would spell it."""
        if allowed.matches(pattern):
            yield pattern


class AnySpelling(Names):
    """Names that match in any case or word style, so a near miss cannot bypass a restriction."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        super().__init__(tuple(map(plain_spelling, patterns)))

    def matches(self, value: str) -> bool:
        return bool(self.patterns) and super().matches(plain_spelling(value))

    def spellings_in(self, pattern: str, allowed: Names) -> Iterator[str]:
        plain = plain_spelling(pattern)
        for prefix, plain_prefix in allowed.wildcards.items():
            if plain.startswith(plain_prefix):
                yield prefix + pattern.split(".", prefix.count("."))[-1]
