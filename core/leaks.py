"""Recognising secrets. This is best effort: it knows common shapes, and nothing else."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from .errors import InvalidInput
from .model import Location, located

MARKER = "[withheld]"
_SHORTEST = 8  # characters
_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY",
    "an AWS key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40})",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "a Slack token": r"\bxox[abeprs]-[0-9][\w-]{10}|hooks\.slack\.com/services/T\w",
    "a Google key": r"\bAIza[\w-]{35}",
    "an API key": r"\b[sr]k_(?:live|test)_\w{16}|(?<![\w-])sk-(?=[\w-]{0,60}[A-Z])[\w-]{24}",
    "a signed web token": r"(?<![\w-])eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10}",
    "a bearer token": r"\b(?i:bearer|authorization: basic) (?=[\w.~+/-]{0,60}[0-9])[\w.~+/=-]{20}",
    "a password in an address": r"://[^\s/:@]{0,100}:(?![$<{*])[^\s/@]{3,200}@",
}
_NAMES = (
    r"pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|private)[_-]?key"
    r"|(?:access|auth|api|bearer|bot|deploy|private|refresh|registry|secret|session)[_-]?token"
)
# A value with a digit and no call or reference in it, so that source code passes.
_VALUE = r"(?=[^\s\"']{0,60}[0-9])[\w+/!@#%^&*=-]{8,200}+(?![(\[]|\.\w)"
_ASSIGNED = rf"(?i:{_NAMES})[\"']? ?[:=] ?[\"']?{_VALUE}"
_PATTERNS = [
    (what, re.compile(shape))
    for what, shape in (_SHAPES | {"a password or key": _ASSIGNED}).items()
]
_SECRET_NAME = re.compile(rf"(?i:{_NAMES}|^authorization|^cookie)$")


def secret_in(text: str) -> str | None:
    """What kind of secret the text seems to hold."""
    if len(text) < _SHORTEST:
        return None
    return next((what for what, pattern in _PATTERNS if pattern.search(text)), None)


def names_a_secret(key: str) -> bool:
    return _SECRET_NAME.search(key[-40:]) is not None


def require_no_secret(value: Any, where: Location = ()) -> None:
    """What is signed is in every export, for good: it cannot be withheld or erased."""
    if isinstance(value, str) and (secret := secret_in(value)):
        raise InvalidInput(
            located(where, f"seems to hold {secret}, and would be kept for good; remove it")
        )
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            require_no_secret(inner, (*where, step))


def redacted(value: Any, known: Iterable[str] = ()) -> Any:
    """The JSON value with `MARKER` in place of each recognised secret and each `known` string."""
    spellings = {each for secret in known if secret for each in _spellings(secret)}
    return _redacted(value, sorted(spellings, key=len, reverse=True))


def _redacted(value: Any, known: list[str]) -> Any:
    if isinstance(value, dict):
        return {
            _redacted(key, known): MARKER
            if names_a_secret(key) and inner and inner is not True
            else _redacted(inner, known)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_redacted(inner, known) for inner in value]
    if isinstance(value, str):
        for secret in known:
            value = value.replace(secret, MARKER)
        return MARKER if secret_in(value) else value
    return value


def _spellings(secret: str) -> set[str]:
    encoded = base64.b64encode(secret.encode()).decode()
    return {secret, json.dumps(secret)[1:-1], quote(secret, safe=""), quote_plus(secret), encoded}
