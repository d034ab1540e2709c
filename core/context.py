"""The context filter, which a sender runs before it signs.

It contains prompt injection and does not detect it: what passes can still mislead a model, but
nothing in it can change what the receiver may do.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from . import limits
from .authority.model import Scope
from .authority.names import Names
from .contract import DataClass, Few, Reference, Shorthand
from .errors import InvalidInput
from .leaks import names_a_secret, secret_in
from .model import Frozen, Location, Text, path_of
from .text import nearest, quoted
from .written import OneOrMany, fold

_REASONING = {
    "reasoning",
    "reasoningcontent",
    "thinking",
    "redactedthinking",
    "chainofthought",
    "scratchpad",
}
_THOUGHTS = re.compile(r"<(?:think|thinking|scratchpad)>", re.IGNORECASE)
_KINDS = {"instruction": "instruction", "material": "material", "untrusted": "material"}
_GONE: Any = object()

Allowlists = dict[str, Annotated[tuple[str, ...], OneOrMany]]
"""For each receiver, the items that it may get."""


class ItemLabel(Frozen):
    """Signed, so that nobody can later pass material off as an instruction."""

    kind: Literal["instruction", "material"] = "material"
    source: Reference | None = None
    data: DataClass | None = None


class LabelDraft(Shorthand):
    kind: Reference = "material"
    source: Reference | None = None
    data: DataClass | None = None


class Withheld(Frozen):
    item: Text
    why: Text
    labelled: bool = False
    """It had a label, without which it might have passed."""


class Filtering(Frozen):
    """What the filter did, for the approver to see."""

    labels: Annotated[dict[str, ItemLabel], Few] = {}
    """By the context's key. An item with none is untrusted material."""
    withheld: Annotated[tuple[Withheld, ...], Field(max_length=limits.CONTRACT_ITEMS + 1)] = ()
    allowlisted: bool = False


def filter_context(
    context: JsonValue,
    labels: Mapping[str, LabelDraft],
    listed: Collection[str] | None,
    scope: Scope,
) -> tuple[JsonValue, Filtering]:
    """The items of a mapping are its keys. `listed` is the receiver's allowlist, if any."""
    items = context if isinstance(context, dict) else {}
    for key in labels.keys() - items.keys():  # or a mistyped label would let its item pass
        guess = nearest(key, items)
        mend = f"did you mean {quoted(guess)}?" if guess else "label only keys of the context"
        raise InvalidInput(f"labels: the context has no item {quoted(key)}; {mend}")
    sieve, kept = _Sieve(), context
    if isinstance(context, dict):
        reasons = {key: _why_not(key, labels.get(key), listed, scope) for key in context}
        kept = {key: item for key, item in context.items() if not sieve.stops((key,), reasons[key])}
    elif context is not None and listed is not None:
        sieve.stops((), "it is not a mapping of named items, so it is on no allowlist")
        kept = None
    kept = None if (sifted := sieve.sifted(kept, ())) is _GONE else sifted
    paths = {_path((key,)) for key in labels}
    withheld = [each.but(labelled=each.item in paths) for each in sieve.summary()]
    signed = {
        key: ItemLabel(kind=_KINDS[fold(label.kind)], source=label.source, data=label.data)
        for key, label in labels.items()
        if isinstance(kept, dict) and key in kept
    }
    return kept, Filtering(labels=signed, withheld=withheld, allowlisted=listed is not None)


def secrets_in(value: JsonValue) -> list[str]:
    """Why parts of it are taken for secrets. It does not say where, since keys are content too."""
    found: set[str | None] = set()
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            found.update(_secret(inner, key) for key, inner in part.items())
            pending += (inner for inner in part.values() if not isinstance(inner, str))
        elif isinstance(part, list):
            pending += part
        elif isinstance(part, str):
            found.add(_secret(part, ""))
    return sorted(filter(None, found))


def may_handle(scope: Scope, data: str) -> bool:
    return any(Names(rule.data).matches(data) for rule in scope.allow)


def _why_not(
    key: str, label: LabelDraft | None, listed: Collection[str] | None, scope: Scope
) -> str | None:
    if listed is not None and key not in listed:
        return "it is not on the receiver's allowlist"
    if label and fold(label.kind) in _REASONING:
        return "it is a reasoning trace"
    if label and fold(label.kind) not in _KINDS:
        return f"its kind, {quoted(label.kind)}, is not one that the filter knows"
    if label and label.data and not may_handle(scope, label.data):
        return f"its data class, {label.data}, is outside the receiver's authority"
    return None


@dataclass
class _Sieve:
    """Takes out the smallest part that it must, at any depth."""

    _stopped: list[tuple[Location, str]] = field(default_factory=list)

    def stops(self, where: Location, why: str | None) -> bool:
        if why:
            self._stopped.append((where, why))
        return why is not None

    def sifted(self, value: Any, where: Location) -> Any:
        name = where[-1] if where and isinstance(where[-1], str) else ""
        if self.stops(where, _flaw(value, name)):
            return _GONE
        if isinstance(value, dict):
            pairs = ((key, self.sifted(inner, (*where, key))) for key, inner in value.items())
            return {key: inner for key, inner in pairs if inner is not _GONE}
        if isinstance(value, list):
            inners = (self.sifted(inner, (*where, n)) for n, inner in enumerate(value))
            return [inner for inner in inners if inner is not _GONE]
        return value

    def summary(self) -> list[Withheld]:
        most, more = limits.CONTRACT_ITEMS, len(self._stopped) - limits.CONTRACT_ITEMS
        named = [Withheld(item=_path(where), why=why) for where, why in self._stopped[:most]]
        return named + [Withheld(item=f"{more} more", why="too many to list")] * (more > 0)


def _flaw(value: Any, name: str) -> str | None:
    kind = value.get("type") if isinstance(value, dict) else None
    text = value if isinstance(value, str) else ""
    if fold(name) in _REASONING or (isinstance(kind, str) and fold(kind) in _REASONING):
        return "it is a reasoning trace"
    if _THOUGHTS.search(text):
        return "it holds a reasoning trace"
    return _secret(value, name)


def _secret(value: Any, name: str) -> str | None:
    text = value if isinstance(value, str) else ""
    if names_a_secret(name) and value and not isinstance(value, bool):
        return "its name says that it is a secret"
    secret = secret_in(text) or secret_in(name)
    return f"it seems to hold {secret}" if secret else None


def _path(where: Location) -> str:
    """It is signed and public, so a key that is itself a secret stays out of it."""
    steps = ("…" if isinstance(step, str) and secret_in(step) else step for step in where)
    return path_of(("context", *steps))
