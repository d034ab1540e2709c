"""Keeping a guarded call's secrets out of the record, logs and refusals."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ..authority.refusals import Refused
from ..redaction.filter import redacted
from ..redaction.secret_names import MARKER, looks_random, words_of

REVEALED = "$secret"
"""The only key of a mapping that represents a `SecretStr`. Its value is the text."""

_SHORTEST = 4  # characters; a shorter secret would match ordinary text everywhere
_QUOTED = 256
_SIGNS_IN = re.compile(r"login|signin(?!g)|\b(?:log|sign) in\b|authenticat")
_ISSUES = re.compile(r"token(?!s|i[sz])|credential|api ?key")
_PASSWORD = re.compile(r"passw|passphrase|secret(?!ar)")
_OPAQUE = re.compile(r"(?=[\w+/=.~|-]{20}|\D*\d)[\w+/=.~|-]{10,}")
_UNNAMED = ("content", "text", "result", "structuredContent", "value")  # as MCP wraps a result
# These name a token only in the result of a tool that handles credentials.
_TOKEN_NAME = r"(?<![a-z])(?:session(?:[ _-]?id)?|sid|ticket|access|refresh|(?<![a-z][ _-])key)"
_TOKEN_FIELD = re.compile(_TOKEN_NAME + "$")
_TOKEN_IN_TEXT = re.compile(_TOKEN_NAME + r"(?: is)?\W{1,6}?([\w+/~|-][\w+/=.~|-]{9,})", re.I)
_WORD = re.compile(r"[\w+/.~|-]{16,}")
_PUBLIC_FIELD = re.compile(r"\b(?:id|name|type|ur[il]|at|version)$")


def secrets_in(value: Any) -> frozenset[str]:
    """Return the secrets in a JSON value, so they can also be redacted where they have no label."""
    found = (*_withheld(value, redacted(value)), *_declared(value))
    return frozenset(it for it in found if len(it) >= _SHORTEST)


def redacted_result(
    result: Any, known: Collection[str], names: Iterable[str | None], parameters: Iterable[str]
) -> Any:
    """Redact a result, and unlabelled tokens too if the tool's names or parameters suggest any."""
    named = " ".join(words_of(" ".join(filter(None, names))))
    taken = " ".join(parameters).lower()
    signs_in = bool(_SIGNS_IN.search(named))
    if signs_in or _ISSUES.search(named) or _PASSWORD.search(f"{named} {taken}"):
        known = [*known, *_tokens(result, signs_in)]
    return redacted(result, known)


def is_redacted(value: Any) -> bool:
    return MARKER in json.dumps(value)


def redacted_refusal(error: Refused, known: Collection[str]) -> Refused:
    original = error.refusal.plain()
    text = json.dumps(original, ensure_ascii=False)
    # A refusal quotes only the start of a long value.
    starts = [it[:n] for it in known for n in range(8, min(len(it), _QUOTED)) if it[:n] in text]
    safe = redacted(original, [*known, *starts]) | {"code": error.code}
    return error if safe == original else Refused(type(error.refusal).of(safe))


def _withheld(value: Any, safe: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        items = _items(value)
        kept = _items(safe) if isinstance(safe, dict | list) else [safe] * len(items)
        for pair in zip(items, kept, strict=False):
            yield from _withheld(*pair)
    elif isinstance(safe, str) and value != safe and type(value) in (str, int):
        before, _, after = safe.partition(MARKER)
        if MARKER not in after:
            yield str(value).removeprefix(before).removesuffix(after)


def _declared(value: Any) -> Iterator[str]:
    """Yield each `SecretStr`. It is secret even if it looks like a sentence, path or address."""
    if isinstance(value, dict) and isinstance(value.get(REVEALED), str):
        yield value[REVEALED]
    elif isinstance(value, dict | list):
        for item in _items(value):
            yield from _declared(item)


def _items(value: dict[str, Any] | list[Any]) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value


def _tokens(value: Any, signs_in: bool, field: str = "", bare: bool = True) -> Iterator[str]:
    """Yield likely tokens. Search every field only for a login: receipts look random too."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _tokens(item, signs_in, " ".join(words_of(name)), bare and name in _UNNAMED)
    elif isinstance(value, list):
        for item in value:
            yield from _tokens(item, signs_in, field, bare)
    elif isinstance(value, str):
        if (bare or _TOKEN_FIELD.search(field)) and _OPAQUE.fullmatch(value.strip()):
            yield value.strip()
        anywhere = signs_in and not _PUBLIC_FIELD.search(field)
        words = (_WORD if anywhere else _TOKEN_IN_TEXT).findall(value)
        yield from filter(looks_random, (word.rstrip(".") for word in words))
