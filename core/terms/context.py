"""The context filter, which a sender runs before it signs.

It limits the damage of prompt injection but does not detect it: what passes can still mislead a
model, but cannot change what the receiver may do.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ..authority.model import Scope
from ..authority.names import Names
from ..base import limits
from ..base.errors import InvalidInput
from ..base.lenient import OneOrMany, Shorthand, fold
from ..base.model import Frozen, Text
from ..base.text import nearest, quoted
from ..redaction.filter import find_leaks, redact_and_report, secret_in
from ..redaction.key_paths import (
    is_field_name,
    is_item_name,
    key_at,
    position_of,
    restore_keys,
    signed_path,
)
from ..redaction.reasoning import is_reasoning_name
from ..redaction.secret_names import MARKER
from .contract import DataClass, Few, Reference

NOT_LISTED = "it is not on the receiver's allowlist"
_KINDS = {"instruction": "instruction", "material": "material", "untrusted": "material"}

Allowlists = dict[str, Annotated[tuple[str, ...], OneOrMany]]
"""For each receiver, the items that it may get."""


class ItemLabel(Frozen):
    """A context item's label. It is signed, so material cannot later pass for an instruction."""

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
    """Whether the item had a label, without which it might have passed."""


class Filtering(Frozen):
    """What the filter did, for the approver to see."""

    labels: Annotated[dict[str, ItemLabel], Few] = {}
    """Labels by context key. An item without one is untrusted material."""
    withheld: Annotated[tuple[Withheld, ...], Field(max_length=limits.CONTRACT_ITEMS + 1)] = ()
    allowlisted: bool = False

    def labels_in(self, context: JsonValue) -> dict[str, ItemLabel]:
        """Return the labels by item key. A key that may be private was signed as its position."""
        items = context if isinstance(context, dict) else {}
        order = sorted(items) if self.labels else []
        keys = ((key_at(name, order), label) for name, label in self.labels.items())
        return {key: label for key, label in keys if key is not None}

    def withheld_from(self, context: JsonValue) -> list[Withheld]:
        """Return what was withheld, with keys restored for a reader who has the context."""
        contents = {"context": context}
        return [each.replace(item=restore_keys(each.item, contents)) for each in self.withheld]


def filter_context(
    context: JsonValue,
    labels: Mapping[str, LabelDraft],
    listed: Collection[str] | None,
    scope: Scope,
) -> tuple[JsonValue, Filtering]:
    """Filter a context by its top-level keys. `listed` is the receiver's allowlist, if any."""
    items = context if isinstance(context, dict) else {}
    for key in labels.keys() - items.keys():  # a mistyped label would let its item pass
        guess = nearest(key, items)
        hint = f"did you mean {quoted(guess)}?" if guess else "label only keys of the context"
        raise InvalidInput(f"labels: the context has no item {quoted(key)}; {hint}")
    found = ((key, _reason_to_withhold(key, labels.get(key), listed, scope)) for key in items)
    reasons = {key: why for key, why in found if why}
    allowed = _except(context, reasons)
    withheld = []
    if listed is not None and not isinstance(context, dict | None):
        why = "it is not a mapping of named items, so it is on no allowlist"
        withheld, allowed = [Withheld(item="context", why=why)], None
    kept, leaks = redact_and_report(allowed, reasoning=True)
    # Drop a fully redacted item, so a receiver that expects it can report it missing.
    for where, why in leaks if isinstance(kept, dict) else ():
        if len(where) == 1 and str(kept.get(where[0])).strip() == MARKER:
            reasons[str(where[0])] = why
    kept = _except(kept, reasons)
    leaks = [leak for leak in leaks if not leak.where or leak.where[0] not in reasons]
    most = limits.CONTRACT_ITEMS
    more = len(reasons) + len(leaks) - most
    withheld += (
        Withheld(item=item_path(key), why=why, labelled=key in labels)
        for key, why in islice(reasons.items(), most)
    )
    withheld += (
        Withheld(item=signed_path("context", kept, where), why=why)
        for where, why in leaks[: most - len(withheld)]
    )
    withheld += [Withheld(item=f"{more} more", why="too many to list")] * (more > 0)
    signed = {
        key if is_item_name(key) else position_of(key, kept): ItemLabel(
            kind=_KINDS[fold(label.kind)], source=label.source, data=label.data
        )
        for key, label in labels.items()
        if isinstance(kept, dict) and key in kept
    }
    return kept, Filtering(labels=signed, withheld=withheld, allowlisted=listed is not None)


def item_path(key: str) -> str:
    """Return the path under which a packet lists an item that was withheld entirely."""
    public = (is_item_name(key) or is_field_name(key)) and not secret_in(key)
    return f"context.{key if public else '…'}"


def describe_secrets(root: str, value: JsonValue) -> Iterator[str]:
    """Describe where each secret is and why it looks like one, in text that is safe to record."""
    marked, leaks = find_leaks(value)
    return (f"{signed_path(root, marked, where)}: {why}" for where, why in leaks)


def may_handle(scope: Scope, data: str) -> bool:
    return any(Names(rule.data).matches(data) for rule in scope.allow)


def _reason_to_withhold(
    key: str, label: LabelDraft | None, listed: Collection[str] | None, scope: Scope
) -> str | None:
    if listed is not None and key not in listed:
        return NOT_LISTED
    if label and is_reasoning_name(fold(label.kind)):
        return "it is a reasoning trace"
    if label and fold(label.kind) not in _KINDS:
        return f"its kind, {quoted(label.kind)}, is not one that the filter knows"
    if label and label.data and not may_handle(scope, label.data):
        return f"its data class, {label.data}, is outside the receiver's authority"
    return None


def _except(context: JsonValue, keys: Collection[str]) -> JsonValue:
    if not isinstance(context, dict):
        return context
    return {key: item for key, item in context.items() if key not in keys}
