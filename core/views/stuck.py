"""The list of everything that waits, and its totals by whom it waits for."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self

from ..base.model import LinkId, Name, Reply
from ..base.money import Money, sum_by_currency
from ..base.times import Instant
from ..state.action import ActionRecord
from ..state.handoff import Handoff
from ..state.lifecycle import State
from .waits import Wait

COUNTED = 1_000
"""Totals cover this many of the longest waits, so that their cost is bounded."""


class Waiting(Wait):
    """A handoff or an action that waits, and that nothing below it blocks."""

    state: str
    about: str
    """A handoff's goal, or an action's capability and targets."""
    sender: Name
    holder: str
    under: LinkId
    """The handoff or grant directly above it."""
    held: str | None
    """What a handoff has left of its own budget, or an action's amount, such as "12.50 USD"."""
    heartbeat: Instant | None = None
    """The last heartbeat of started work, if there was one after its last progress."""

    @classmethod
    def from_handoff(
        cls, wait: Wait, handoff: Handoff, left: Money | None, heartbeat: datetime | None
    ) -> Self:
        is_alive = handoff.state is State.STARTED and heartbeat and heartbeat > wait.since
        return cls(
            **wait.fields(),
            state=handoff.state.value,
            about=handoff.packet.goal,
            sender=handoff.packet.sender,
            holder=handoff.receiver,
            under=handoff.packet.parent.id,
            held=str(left) if left and left.minor_units else None,
            heartbeat=heartbeat if is_alive else None,
        )

    @classmethod
    def from_action(cls, wait: Wait, action: ActionRecord) -> Self:
        terms = action.terms
        targets = ", ".join((*terms.resources, *terms.recipients)[:3])
        return cls(
            **wait.fields(),
            state=action.state.value,
            about=f"{terms.capability} {targets}".strip(),
            sender=action.giver,
            holder=action.holder,
            under=action.link,
            held=str(terms.amount) if terms.amount and terms.amount.minor_units else None,
        )


class WaitTotal(Reply):
    """All the waits for one person, agent or group."""

    who: str
    count: int
    since: Instant
    """When the longest of them began."""
    held: tuple[str, ...]
    """The money held, with one amount for each currency."""


class Stuck(Reply):
    """A page of what waits, longest wait first."""

    items: tuple[Waiting, ...]
    next: str | None
    """Send it as `page` to get the items that follow."""
    totals: tuple[WaitTotal, ...]
    """For all pages together. Whoever holds up the most comes first."""
    held: tuple[str, ...]
    is_truncated: bool
    """Whether the totals have reached their limit, and cover only the longest 1,000 waits."""
    is_complete: bool
    """Whether the reader may see every wait. If not, a handoff of theirs may be blocked by one that
    is not listed, which its status then names."""

    @property
    def count(self) -> int:
        return sum(each.count for each in self.totals)


class Subtotal(NamedTuple):
    """The waits for one party that are in one currency, or in none."""

    who: str
    currency: str | None
    waits: int
    since: str
    minor_units: int | None


def totals_of(subtotals: Iterable[Subtotal]) -> tuple[WaitTotal, ...]:
    by_who = defaultdict[str, list[Subtotal]](list)
    for each in subtotals:
        by_who[each.who].append(each)
    totals = (
        WaitTotal(
            who=who,
            count=sum(each.waits for each in theirs),
            since=min(each.since for each in theirs),
            held=held_in(theirs),
        )
        for who, theirs in by_who.items()
    )
    return tuple(sorted(totals, key=lambda it: (-it.count, it.since, it.who)))


def held_in(subtotals: Iterable[Subtotal]) -> tuple[str, ...]:
    # PostgreSQL sums to a decimal.
    held = (Money(int(n), it.currency) for it in subtotals if it.currency and (n := it.minor_units))
    return tuple(map(str, sum_by_currency(held)))
