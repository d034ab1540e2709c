"""Recipients: an exact value, `*@domain`, or `*`. Matching ignores case."""

import re

from ..base.errors import InvalidInput
from ..base.text import quoted, visible
from .patterns import Patterns

# No quotes, commas, % or !: each can make a mail system deliver somewhere else.
_PLAIN_ADDRESS = re.compile(r"[\w.+'=~*-]+@([\w-]+(?:\.[\w-]+)*)")


def recipient_pattern(text: str) -> str:
    pattern = _lower(text.strip())
    if not pattern or visible(pattern) != pattern:
        raise InvalidInput(f"{quoted(text)} is empty or holds an invisible character")
    if pattern.count("@") > 1:
        raise InvalidInput(f"{quoted(text)} is not one recipient; write several as a list: [a, b]")
    whole_domain = pattern.startswith("*@") and _PLAIN_ADDRESS.fullmatch(pattern)
    if "*" in pattern and pattern != "*" and not whole_domain:
        raise InvalidInput(f"{quoted(text)}: a star stands alone, or as in *@acme.example")
    return pattern


class Recipients(Patterns):
    def __init__(self, patterns: tuple[str, ...]) -> None:
        super().__init__(patterns)
        self._known = frozenset(patterns)

    def matches(self, value: str) -> bool:
        recipient = _lower(value)
        if "*" in self._known or recipient in self._known:
            return True
        address = _PLAIN_ADDRESS.fullmatch(recipient)
        return address is not None and f"*@{address[1]}" in self._known


def _lower(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Fold only true case pairs: the Kelvin sign lowers to "k", and is not the letter K.
    return "".join(char.lower() if char.lower().upper() == char else char for char in text)
