"""What the three kinds of pattern share.

A star in an action is a plain character, and in a pattern it never is. So a pattern, read as a
value, is the most general thing that it matches: whatever matches that, matches all the rest.
This is how comparing authorities comes down to the matcher that permits actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator


class Patterns(ABC):
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns

    @abstractmethod
    def matches(self, value: str) -> bool: ...

    def covers(self, pattern: str) -> bool:
        """Whether one of these patterns matches all that `pattern` does."""
        return self.matches(pattern)

    def instances(self, pattern: str) -> Iterator[str]:
        """Values that `pattern` matches, most readable first. If any escapes us, one here does."""
        yield readable(pattern)
        yield pattern


def readable(pattern: str) -> str:
    return pattern.replace("*", "other")
