"""One budget for a whole delegation tree: each link's balances, and movements between them.

A child's share is taken from its parent when the child is created. It is returned only when the
child is final, less what is spent, unsettled or still delegated. The last two are returned as they
are resolved, passing through any final links to the nearest open one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ..authority import Budget, Facet, Violation
from ..authority.names import plain_spelling
from ..authority.refusals import Code, refuse
from ..base.model import Reply
from ..base.money import FRACTIONS, ExactMoney, Money
from .chains import LinkState

MONEY, CALLS = "money", "calls"
BALANCE_PARTS = (
    *("total", "spent", "unsettled", "delegated", "returned"),
    *("remainder", "excess", "excess_remainder"),
)
_SHOWN_PARTS = ("spent", "unsettled", "delegated", "returned", "left", "excess")

Amounts = Mapping[str, int]
"""Amounts by counter. Money is in its currency's smallest unit; a chain has one currency."""


class Balance(Reply):
    """One counter of one link. What is spent, held and returned never exceeds the total."""

    total: int = 0
    spent: int = 0
    """Spent by the link's own actions, and by its children that have ended."""
    unsettled: int = 0
    delegated: int = 0
    returned: int = 0
    remainder: int = 0
    """Money spent besides `spent`: less than one minor unit, in 10^-12 of one."""
    excess: int = 0
    """Model use beyond the budget, here or by children that have ended. No budget covers it."""
    excess_remainder: int = 0
    """The part of the excess that is less than one minor unit, in 10^-12 of one."""
    currency: str | None = None

    @property
    def left(self) -> int:
        return self.total - self.spent - self.unsettled - self.delegated - self.returned

    @property
    def available(self) -> int:
        """The whole units that can be reserved or delegated. A remainder has begun one of them."""
        return self.exact("left") // FRACTIONS

    def exact(self, part: str) -> int:
        """Return a part, or `left`, with the remainders, in 10^-12 of a unit."""
        # A link that has ended has returned the unit that its remainder was taken from.
        remainders = {"spent": self.remainder, "excess": self.excess_remainder}
        remainders["left" if self.left else "returned"] = -self.remainder
        whole: int = getattr(self, part)
        return whole * FRACTIONS + remainders.get(part, 0)

    def plus(self, change: "Balance") -> "Balance":
        return self.replace(**{it: getattr(self, it) + getattr(change, it) for it in BALANCE_PARTS})

    def format_amount(self, number: int, counter: str) -> str:
        return str(Money(number, self.currency)) if self.currency else f"{number} {counter}"

    def format_part(self, part: str, counter: str) -> str:
        if self.currency:
            return str(ExactMoney(self.exact(part), self.currency))
        return self.format_amount(getattr(self, part), counter)

    def format_parts(self) -> dict[str, str]:
        """Return the exact number, with no unit, of each part that is not zero."""
        parts = [part for part in _SHOWN_PARTS if self.exact(part)] or ["left"]
        return {part: self.format_part(part, "").split()[0] for part in parts}


class Movement(NamedTuple):
    """A change to add to a balance. It is ignored if the link lacks the counter."""

    link: str
    counter: str
    change: Balance


def amounts_of(budget: Budget | None) -> dict[str, int]:
    if budget is None:
        return {}
    return budget.counters | ({MONEY: budget.money.minor_units} if budget.money else {})


def counter_stem(counter: str) -> str:
    """Return what the spellings of a counter have in common, such as `Emails` and `email`."""
    return plain_spelling(counter).removesuffix("s")


def difference(after: Amounts, before: Amounts) -> dict[str, int]:
    """Subtract by counter, sorted by name, which is the order in which counters are locked."""
    return {name: after.get(name, 0) - before.get(name, 0) for name in sorted({*after, *before})}


def require_budget(link: LinkState, balances: Mapping[str, Balance], asked: Amounts) -> None:
    short = [
        f"{balance.format_amount(asked[counter], counter)} asked,"
        f" {balance.format_part('left', counter)} left"
        for counter, balance in balances.items()
        if asked.get(counter, 0) > balance.available
    ]
    if short:
        raise refuse(
            Code.EXCEEDS_BUDGET,
            f"{link.holder} has too little budget left in {link.id}",
            f"Ask for less, wait for open work to return its share, or ask {link.giver} for more.",
            violations=tuple(Violation(facet=Facet.BUDGET, message=each) for each in short),
        )


def require_covers_usage(balances: Mapping[str, Balance], totals: Amounts) -> None:
    """Check that the revised budget of a handoff that has run still covers what it has used."""
    advice = "Keep its counters, each at least as large as what is used."
    if balances.keys() != totals.keys():
        raise refuse(Code.NOT_ALLOWED, "it has run, so what is counted cannot change", advice)
    for counter, balance in balances.items():
        if totals[counter] < (used := balance.total - balance.available):
            detail = f"it has used {balance.format_amount(used, counter)}"
            raise refuse(Code.EXCEEDS_BUDGET, detail, advice)


def hold_movements(
    chain: Sequence[LinkState],
    part: Literal["unsettled", "delegated"],
    held: Amounts,
    spent: Amounts,
) -> Iterator[Movement]:
    """Yield the movements when the last link reserves or releases `held`, and spends `spent`."""
    for link in reversed(chain):
        for counter in sorted({*held, *spent}):
            more, gone = held.get(counter, 0), spent.get(counter, 0)
            passed_up = 0 if link.is_open else -more - gone
            if more or gone:
                change = Balance(spent=gone, returned=passed_up, **{part: more})
                yield Movement(link.id, counter, change)
        if link.is_open:
            return
        part = "delegated"


def closing_movements(
    link: str, balances: Mapping[str, Balance], above: Sequence[LinkState]
) -> Iterator[Movement]:
    """Yield the movements that return a link's unused budget when it becomes final."""
    for counter, balance in balances.items():
        yield Movement(link, counter, Balance(returned=balance.left))
    resolved = {counter: -each.left - each.spent for counter, each in balances.items()}
    spent = {counter: each.spent for counter, each in balances.items()}
    yield from hold_movements(above, "delegated", resolved, spent)
