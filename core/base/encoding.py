"""Encodings that every party reads the same way: strict JSON, RFC 8785, base64 and digests."""

import base64
import hashlib
import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

import rfc8785

from . import limits
from .errors import InvalidInput
from .text import quoted

LONE_SURROGATE = "text holds a lone surrogate, which is not Unicode"

_sorted_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, sort_keys=True, separators=(",", ":")
).encode
# A float, an integer near 2^53, or a key that may not have been a string.
_MAY_DIFFER_FROM_RFC = re.compile(
    r'[:,\[{](?:(?<!\d:)-?(?:\d++[.e]|\d{16})|"(?:[-\d][\d.e+-]*+|true|false|null)":)'
)


def parse_json(source: bytes | str, *, allow_nan: bool = False) -> Any:
    """Parse JSON, rejecting what parsers disagree on: duplicate keys, NaN and deep nesting."""
    try:
        text = source if isinstance(source, str) else source.decode()
        constant, number = (float, float) if allow_nan else (_not_a_number, _finite)
        value = json.loads(
            text, object_pairs_hook=_unique_keys, parse_constant=constant, parse_float=number
        )
    except InvalidInput:
        raise
    except RecursionError:
        raise limits.too_deep() from None
    except UnicodeDecodeError:
        raise InvalidInput("not JSON: the bytes are not UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"not JSON, or cut short: {error}") from None
    except ValueError:
        raise InvalidInput("a number has too many digits") from None
    if text.count("{") + text.count("[") > limits.NESTING:
        check_nesting(value)
    return value


def canonical(value: Any) -> bytes:
    """Encode as RFC 8785, using the much faster standard library where it gives the same bytes."""
    try:
        text = _sorted_json(value)
        written = text.encode()
        sorts_alike = text.isascii() or max(text) < "\uffff"  # the RFC compares in UTF-16
        if sorts_alike and not _MAY_DIFFER_FROM_RFC.search(f"[{text}"):
            return written
    except (TypeError, ValueError):
        pass
    try:
        return rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        raise InvalidInput("a whole number is 2^53 or larger; write it as text") from None
    except rfc8785.FloatDomainError:
        raise InvalidInput("NaN and infinity are not JSON numbers") from None
    except (rfc8785.CanonicalizationError, UnicodeEncodeError):
        raise InvalidInput(LONE_SURROGATE) from None


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def to_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def from_base64(text: str, *, url: bool = False) -> bytes:
    """Decode base64, accepting only the canonical form, so that an encoding is not malleable."""
    try:
        data = base64.urlsafe_b64decode(text + "==") if url else base64.b64decode(text)
    except ValueError:
        data = b""
    if (to_base64url if url else to_base64)(data) != text:
        raise InvalidInput("not unpadded base64url" if url else "not standard, padded base64")
    return data


def duplicate_key(key: str) -> InvalidInput:
    return InvalidInput(f"the key {quoted(key)} appears twice; keep one")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise duplicate_key(key)
    return mapping


def _not_a_number(word: str) -> NoReturn:
    raise InvalidInput(f"{quoted(word)} is not a JSON number")


def _finite(digits: str) -> float:
    number = float(digits)
    return number if math.isfinite(number) else _not_a_number(digits)


def check_nesting(value: Any, levels_above: int = 0) -> None:
    level = [value]
    for _ in range(limits.NESTING + 1 - levels_above):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [
            it for each in containers for it in (each.values() if isinstance(each, dict) else each)
        ]
    raise limits.too_deep()
