"""Redacting secrets in a JSON value. Each is replaced by a marker, and nothing else changes.

A secret is recognised by its shape or by a name beside it. One that has neither is not detected.
"""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from ..base.encoding import parse_json
from ..base.errors import InvalidInput
from ..base.model import Location, with_location
from .escapes import Span, decodings, replace_spans
from .reasoning import TRACE, is_reasoning_block, is_reasoning_field, reasoning_spans
from .secret_assignments import NAMED, is_a_name
from .secret_names import (
    CHANGE_FIELDS,
    DESCRIBING,
    MARKER,
    NAME_FIELDS,
    PAGING,
    VALUE_FIELDS,
    Sensitivity,
    is_card_code,
    is_login,
    is_secret,
    looks_random,
    name_sensitivity,
    words_of,
)
from .secret_tables import secret_columns
from .secret_text import secret_spans

_SHORTEST = 7  # characters, as in "pw=ab12" and "<think>"
_PASSES = 4
_MAX_SEPARATE_SEARCHES = 200  # up to here, a search for each string beats one pass in Python
_LAYERS = 4  # of JSON in a string that are parsed; deeper ones are read as text
_BY_NAME = "its name says that it is a secret"
_HEADERS = ("columns", "cols", "header", "headers", "fields", "column_names", "columnNames", "keys")
_ERRORS = re.compile(r"(?i:errors?|violations|labels|translations)$")
_STYLES: list[dict[str, Any]] = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]


class Leak(NamedTuple):
    where: Location
    """The location in the redacted value."""
    why: str


class _Name(NamedTuple):
    """The name of a value, taken from its key, its column, or the item before it."""

    text: str = ""
    at_most: Sensitivity = Sensitivity.CERTAIN


_NO_NAME = _Name()
_Columns = dict[int, str] | None


def redacted(value: Any, known: Iterable[str] = ()) -> Any:
    """Replace each recognised secret and each `known` string in a JSON value with `MARKER`."""
    return redact_and_report(redact_known(value, known))[0]


def redact_known(value: Any, known: Iterable[str]) -> Any:
    """Replace each `known` string with `MARKER`, even if it is encoded or in another case."""
    secrets = _in_each_case(filter(None, known))
    spellings = _in_each_case(each for secret in secrets for each in _spellings(secret))
    return _redact_known(value, _Known(spellings)) if spellings else value


def redact_and_report(value: Any, *, reasoning: bool = False) -> tuple[Any, list[Leak]]:
    """Return the redacted value and what was removed. Redacting it again finds nothing."""
    leaks: dict[Location, Leak] = {}
    for _ in range(_PASSES):  # a marker can change how the text around it is read
        walk = _Walk(reasoning)
        value = walk.value(value, (), _NO_NAME)
        if not walk.leaks:
            return value, list(leaks.values())
        for leak in walk.leaks:
            leaks.setdefault(leak.where, leak)
    for leak in walk.leaks:
        value = _with_marker(value, leak.where)
    return value, list(leaks.values())


def find_leaks(value: Any) -> tuple[Any, list[Leak]]:
    """Redact in a single pass, which is enough for a caller that refuses on any leak."""
    walk = _Walk(reasoning=False)
    return walk.value(value, (), _NO_NAME), walk.leaks


def secret_in(text: str) -> str | None:
    """Return the kind of secret that the text seems to hold, if any."""
    spans = secret_spans(text) if len(text) >= _SHORTEST else []
    return spans[0].what if spans else None


def require_no_secret(value: Any, where: Location = ()) -> None:
    """Reject secrets in signed data, which is in every export and cannot be withheld or erased."""
    if isinstance(value, str) and (secret := secret_in(value)):
        raise InvalidInput(
            with_location(where, f"seems to hold {secret}, and would be kept for good; remove it")
        )
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            require_no_secret(step, where)
            require_no_secret(inner, (*where, step))


@dataclass
class _Walk:
    reasoning: bool
    layer: int = 0
    leaks: list[Leak] = field(default_factory=list)
    _clean: set[str] = field(default_factory=set)

    def value(self, value: Any, where: Location, name: _Name, columns: _Columns = None) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, where, name)
        if isinstance(value, list):
            return self._list(value, where, name, columns)
        if isinstance(value, str) and len(value) > 20 and _is_a_cursor(value, where):
            return value
        if name.text and _is_named_secret(value, where, name):
            return self._withhold(where, _BY_NAME)
        if isinstance(value, str):
            value, why = self._text(value)
            if why:
                self.leaks.append(Leak(where, why))
        return value

    def _withhold(self, where: Location, why: str) -> str:
        self.leaks.append(Leak(where, why))
        return MARKER

    def _mapping(self, mapping: dict[str, Any], where: Location, name: _Name) -> Any:
        if self.reasoning and is_reasoning_block(mapping):
            return self._withhold(where, f"it is {TRACE}")
        header = next((it for it in map(mapping.get, _HEADERS) if isinstance(it, list)), None)
        columns = _columns(header)
        named, fields = _name_among(mapping), _secret_fields(mapping)
        kept: dict[str, Any] = {}
        for key, inner in mapping.items():
            shown, why = self._text(key)
            if why:
                if shown in kept or shown in mapping:
                    shown = f"{shown} {len(kept) + 1}"
                self.leaks.append(Leak((*where, shown), why))
            if self.reasoning and is_reasoning_field(key, inner):
                kept[shown] = self._withhold((*where, shown), f"it is {TRACE}")
            else:
                called = fields.get(key) or _name_of_field(key, named, name, inner)
                inner_columns = None if inner is header else columns
                kept[shown] = self.value(inner, (*where, shown), called, inner_columns)
        return kept

    def _list(self, items: list[Any], where: Location, name: _Name, columns: _Columns) -> list[Any]:
        kept = []
        for n, item in enumerate(items):
            if columns and isinstance(item, list):
                cells = (
                    self.value(cell, (*where, n, m), _Name(columns.get(m, "")))
                    for m, cell in enumerate(item)
                )
                kept.append(list(cells))
                continue
            called = _name_before(items, n, where) or name
            kept.append(self.value(item, (*where, n), called))
            if n < 3 and isinstance(item, list):  # a title may come before the header
                columns = secret_columns(item) if n == 0 or len(item) > 2 else {}
        return kept

    def _text(self, text: str) -> tuple[str, str | None]:
        if len(text) < _SHORTEST or text in self._clean:
            return text, None
        if self.layer < _LAYERS and (data := _parsed(text)) is not None:
            inner = _Walk(self.reasoning, self.layer + 1, _clean=self._clean)
            kept = inner.value(data, (), _NO_NAME)
            if inner.leaks:
                why = inner.leaks[0].why
                why = f"it seems to hold {NAMED}" if why == _BY_NAME else why
                return _dump_in_same_style(text, data, kept), why.replace(" is ", " holds ")
        else:
            spans = secret_spans(text) + (reasoning_spans(text) if self.reasoning else [])
            if spans:
                holds = "it holds" if spans[0].what == TRACE else "it seems to hold"
                return replace_spans(text, spans, MARKER), f"{holds} {spans[0].what}"
        self._clean.add(text)
        return text, None


def _is_a_cursor(value: str, where: Location) -> bool:
    """Recognise an opaque paging cursor. It is not decoded: its content is the server's own."""
    keys = [str(step) for step in where[-2:]]
    paging = keys and keys[-1].lower().endswith(("token", "cursor"))
    named = paging and PAGING.search(keys[0] if keys[-1] == "token" else keys[-1])
    return bool(named) and re.fullmatch(r"[A-Za-z0-9+/=]+", value) is not None


def _is_named_secret(value: Any, where: Location, name: _Name) -> bool:
    if isinstance(value, str):
        level = name.at_most
        keys = [step for step in where if isinstance(step, str)]
        if len(keys) > 1 and _ERRORS.search(keys[-2][-20:]):
            level = min(level, Sensitivity.POSSIBLE)  # a message, in any language
        return is_secret(name.text, value, level)
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # as the service will read it, from canonical JSON
    whole = isinstance(value, int) and not isinstance(value, bool)
    counted = name.text.lower().endswith("s") and not name.text.lower().endswith("pass")
    long_enough = whole and (value > 999 or is_card_code(name.text))
    return long_enough and not counted and is_secret(name.text, str(value), name.at_most)


def _name_among(mapping: dict[str, Any]) -> str | None:
    """Return the secret's name in a mapping such as `{name: DB_PASSWORD, value: ...}`."""
    for key, inner in mapping.items():
        name = inner[-1] if key == "loc" and isinstance(inner, list) and inner else inner
        is_short = isinstance(name, str) and len(name) < 200
        if is_short and name_sensitivity(name) and _folded(key) in NAME_FIELDS:
            return str(name)
        if inner == "SecureString":
            return "secret"
    return "password" if mapping.get("type") == "password" else None


def _name_of_field(key: str, named: str | None, above: _Name, value: Any) -> _Name:
    if name_sensitivity(key):
        return _Name("password" if above.text and key == "pass" else key)
    if not (named or above.text):
        return _NO_NAME
    if _folded(key) in VALUE_FIELDS or key == "S":  # "S" is DynamoDB's string
        return _Name(named) if named else above
    if key.isdigit() or key in CHANGE_FIELDS:  # digits are row numbers in a column
        return above
    if above.text.lower().endswith("passwords") and not DESCRIBING.search(key[-20:]):
        return _Name("password", Sensitivity.POSSIBLE)
    generated = isinstance(value, str) and looks_random(value)
    return above if generated and (key == "key" or not DESCRIBING.search(key[-20:])) else _NO_NAME


def _secret_fields(mapping: dict[str, Any]) -> dict[str, _Name]:
    """Return the fields that are secret by format: in a JSON Web Key or a Kubernetes Secret."""
    if "kty" in mapping:
        return dict.fromkeys(("d", "p", "q", "dp", "dq", "qi", "k"), _Name("private_key"))
    if mapping.get("kind") == "Secret":
        return dict.fromkeys(("data", "stringData"), _Name("passwords"))
    return {}


def _name_before(items: list[Any], n: int, where: Location) -> _Name | None:
    """Name an item by the one before it: a header pair, a login pair or a command's arguments."""
    name = items[n - 1] if n else None
    login = len(items) == 2 and where and re.search("(?i)(?<!o)auth$", str(where[-1])[-5:])
    if login and isinstance(name, str) and isinstance(items[n], str) and is_login(name, items[n]):
        return _Name("password")
    if not isinstance(name, str) or len(name) > 60 or not name_sensitivity(name):
        return None
    value = items[n]
    if not re.fullmatch(r"[\w. -]+:?", name) or not isinstance(value, str | list):
        return None
    if isinstance(value, str) and (value.startswith("-") or is_a_name(value)):
        return None
    pair = len(items) == 2 and bool(where) and isinstance(where[-1], int)
    certain = pair or name.startswith("--")
    return _Name(name, Sensitivity.CERTAIN if certain else Sensitivity.POSSIBLE)


def _columns(header: Any) -> dict[int, str]:
    if not isinstance(header, list):
        return {}
    names = (each.get("name") if isinstance(each, dict) else each for each in header)
    return {n: it for n, it in enumerate(names) if isinstance(it, str) and name_sensitivity(it)}


def _folded(key: str) -> str:
    return "".join(words_of(key[:40]))


def _parsed(text: str) -> Any:
    if text.lstrip()[:1] not in ("{", "[") or text.rstrip()[-1] not in "}]":
        return None
    try:
        return parse_json(text)
    except InvalidInput:
        return None


def _dump_in_same_style(text: str, data: Any, kept: Any) -> str:
    for style, ascii_only in product(_STYLES, (False, True)):
        if json.dumps(data, ensure_ascii=ascii_only, **style) == text.strip():
            return text.replace(text.strip(), json.dumps(kept, ensure_ascii=ascii_only, **style))
    return json.dumps(kept, ensure_ascii=False)


def _with_marker(value: Any, where: Location) -> Any:
    """Put the marker at `where`. This mutates the value, so pass only a walk's own copy."""
    if not where:
        return MARKER
    holder = value
    for step in where[:-1]:
        holder = holder[step]
    holder[where[-1]] = MARKER
    return value


def _in_each_case(texts: Iterable[str]) -> set[str]:
    """Add lower and upper case variants, except of short texts, which would match by chance."""
    given = set(texts)
    return given | {it for text in given if len(text) >= 6 for it in (text.lower(), text.upper())}


def _spellings(secret: str) -> Iterator[str]:
    yield from (secret, json.dumps(secret)[1:-1], quote_plus(secret), quote_plus(secret, safe="*"))
    yield from (decoded.text for decoded in decodings(secret) if len(decoded.text) >= _SHORTEST)
    data = secret.encode(errors="replace")
    if len(data) < 6:
        return  # its encodings would match by chance
    yield data.decode("latin-1")  # as percent-encoding is read, byte by byte
    yield from (data.hex(), data.hex().upper(), html.escape(secret), quote(secret, safe=""))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        for shift, skip in enumerate((0, 2, 3)):  # as part of a longer text, at each alignment
            yield encode(bytes(shift) + data).decode()[skip : (shift + len(data)) * 4 // 3]


class _Known:
    """A set of strings to search for, in time that does not grow with their number."""

    def __init__(self, strings: set[str]) -> None:
        self.strings, self._width = strings, min(map(len, strings))
        self._lengths: dict[str, set[int]] = {}
        for each in strings:
            self._lengths.setdefault(each[: self._width], set()).add(len(each))

    def spans_in(self, text: str) -> Iterator[Span]:
        if len(self.strings) <= _MAX_SEPARATE_SEARCHES:
            for each in self.strings:
                start = text.find(each)
                while start >= 0:
                    yield Span(start, start + len(each), NAMED)
                    start = text.find(each, start + len(each))
            return
        for start in range(len(text) - self._width + 1):
            for length in self._lengths.get(text[start : start + self._width], ()):
                if start + length <= len(text) and text[start : start + length] in self.strings:
                    yield Span(start, start + length, NAMED)


def _redact_known(value: Any, known: _Known) -> Any:
    if isinstance(value, dict):
        return {_redact_known(k, known): _redact_known(v, known) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_redact_known(inner, known) for inner in value]
    if not isinstance(value, str):
        return MARKER if type(value) is int and str(value) in known.strings else value
    spans = list(known.spans_in(value))
    for decoded in decodings(value):
        spans += map(decoded.in_original, known.spans_in(decoded.text))
    return replace_spans(value, spans, MARKER)
