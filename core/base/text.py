"""Displaying untrusted text so that it cannot be mistaken for our own output."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

# Printable according to Unicode, but invisible: fillers, joiners, variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Escape line breaks, terminal codes, and invisible or direction-changing characters."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(ascii(char)[1:-1] if is_hidden(char) else char for char in text)


def is_hidden(char: str) -> bool:
    return not char.isprintable() or bool(_BLANK.match(char))


def quoted(text: str, limit: int | None = 80) -> str:
    """Return the text on one line in double quotes, truncated to `limit` characters."""
    shown = text if limit is None or len(text) <= limit else text[: limit - 1] + "…"
    return '"' + visible(shown.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def listed(words: Iterable[str], last: str = "or") -> str:
    *others, final = list(words) or [""]
    return f"{', '.join(others)} {last} {final}" if others else final


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, leave the other letters as they are."""
    return text[:1].upper() + text[1:]


def names_a_command(message: str) -> bool:
    """Return whether an error advises a `handoff` command, which a model must leave to its user."""
    return bool(re.search(r"(`|\(|: )handoff [a-z]", message))


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word[:100].lower(), known, n=1)), None)


def suggestion(word: str, known: Collection[str]) -> str:
    """Suggest the nearest of the known names, or else list them all."""
    guess = nearest(word, known)
    return f"did you mean {guess}?" if guess else f"it has {listed(known or ['none'], 'and')}"
