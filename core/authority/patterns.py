"""The base class of name, resource and recipient patterns.

A star is a literal character in an action, and always a wildcard in a pattern. So a pattern, read
as a value, is the most general value that it matches: whatever matches that matches all the rest.
This lets authorities be compared with the same matcher that checks actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator


class Patterns(ABC):
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns

    @abstractmethod
    def matches(self, value: str) -> bool: ...

    def covers(self, pattern: str) -> bool:
        """Return whether one of these patterns matches everything that `pattern` does."""
        return self.matches(pattern)

    def instances(self, pattern: str) -> Iterator[str]:
        """Yield values that `pattern` matches, most readable first.

        If these patterns miss any value that it matches, they miss one of the values yielded.
        """
        yield readable(pattern)
        yield pattern


def readable(pattern: str) -> str:
    return pattern.replace("*", "other")
