"""Several handoffs and actions that a person approves or denies at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ..authority.refusals import Refusal
from ..base import limits
from ..base.errors import InvalidInput, TooLarge
from ..base.model import Reply
from ..base.money import Money, sum_by_currency
from ..state.action import ActionRecord
from .offers import Subject
from .replies import Status

T = TypeVar("T")


class ToReview(Reply):
    """The handoffs and actions that the reader may decide on."""

    handoffs: tuple[Status, ...]
    actions: tuple[ActionRecord, ...]
    deny_only: dict[str, Refusal]
    """Why the reader's approval would be refused, by id. They can still deny these."""
    left_out: dict[str, Refusal]
    """Why the reader cannot decide on one that they named, or on any of the work, by id."""
    more: bool
    """Whether more of the work waits than fits in one review."""

    @property
    def subjects(self) -> tuple[Status | ActionRecord, ...]:
        return (*self.handoffs, *self.actions)


def require_selection(ids: Iterable[str], work: str | None) -> list[str]:
    """Return the ids without repeats."""
    named = list(dict.fromkeys(ids))
    if bool(named) == bool(work):
        raise InvalidInput("Name the handoffs and actions to review, or else their work id.")
    if len(named) > limits.REVIEW_ITEMS:
        raise TooLarge(f"One review takes at most {limits.REVIEW_ITEMS}, and this is {len(named)}.")
    return named


def approval_verb(subject: Subject) -> str:
    return "approve_action" if isinstance(subject, ActionRecord) else "approve"


def denial_verb(subject: Subject) -> str:
    return "deny_action" if isinstance(subject, ActionRecord) else "deny"


def money_of(subject: Subject) -> Money | None:
    if isinstance(subject, ActionRecord):
        return subject.terms.amount
    return subject.packet.authority.money


def total_money(subjects: Iterable[Subject]) -> str:
    """Describe the most that they can spend together."""
    subjects = list(subjects)
    if any(not isinstance(it, ActionRecord) and it.packet.is_observed for it in subjects):
        return "Any amount, since an observed run has no limits"
    totals = sum_by_currency(filter(None, map(money_of, subjects)))
    return " + ".join(map(str, totals)) or "No money"


def split_shared(
    terms: Sequence[Mapping[str, T]],
) -> tuple[dict[str, T], list[dict[str, T | None]]]:
    """Return the terms that all have alike, and the rest of each one's terms.

    A term that only the others have is None, since a missing limit is a difference too.
    """
    first, *others = terms
    shared = {
        label: value
        for label, value in first.items()
        if others and all(each.get(label) == value for each in others)
    }
    labels: list[str] = []
    for each in terms:  # merge the orders, so that every list reads like a single request
        at = 0
        for label in (it for it in each if it not in shared):
            if label not in labels:
                labels.insert(at, label)
            at = labels.index(label) + 1
    return shared, [{label: each.get(label) for label in labels} for each in terms]
