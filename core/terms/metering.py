"""Charging model use to a link's budget, and checking that budget before a model request.

Use is reported afterwards, so it can exceed what is left. That part is the link's `excess`, and no
ancestor pays for it, or a child could drain its parent. All amounts here are in `FRACTIONS`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..authority.refusals import Code, refuse
from ..base import limits
from ..base.money import FRACTIONS, ExactMoney
from .budgets import MONEY, Balance, Movement, counter_stem
from .chains import Delegation, LinkState


class Charge(NamedTuple):
    spent: int
    excess: int


def counts_tokens(counter: str) -> bool:
    return counter_stem(counter) == "token"


def model_use(link: Delegation, tokens: int, cost: ExactMoney | None) -> dict[str, int]:
    """Return a model request's use of each of the link's counters that applies to it."""
    use = {name: tokens * FRACTIONS for name in link.authority.counters if counts_tokens(name)}
    money = link.authority.money
    if cost and cost.fractions and money and money.currency == cost.currency:
        use[MONEY] = cost.fractions
    return use


def require_model_budget(
    link: LinkState, balances: Mapping[str, Balance], use: Mapping[str, int]
) -> None:
    """Refuse a model request unless each counter in `use` has that much left, and is not empty."""
    for counter, amount in use.items():
        balance = balances[counter]
        if balance.exact("left") >= max(amount, 1):
            continue
        currency, whole = balance.currency, f"{amount // FRACTIONS} {counter}"
        needs = f", and it needs {ExactMoney(amount, currency) if currency else whole}"
        raise refuse(
            Code.EXCEEDS_BUDGET,
            f"{link.holder} has too little budget in {link.id} for a model request:"
            f" {balance.format_part('left', counter)} left{needs if amount else ''}",
            f"Finish without the model, or ask {link.giver} for more.",
        )


def split_use(balances: Mapping[str, Balance], use: Mapping[str, int]) -> dict[str, Charge]:
    """Split the use into what the budget covers, and the excess. An ended link covers nothing."""
    covered = {counter: min(use[counter], balances[counter].exact("left")) for counter in use}
    return {counter: Charge(it, use[counter] - it) for counter, it in covered.items()}


def closing_charges(balances: Mapping[str, Balance]) -> dict[str, Charge]:
    """Return what an ending link passes up, besides the whole units of `closing_movements`."""
    charges = {name: Charge(it.remainder, it.exact("excess")) for name, it in balances.items()}
    return {counter: charge for counter, charge in charges.items() if any(charge)}


def charge_movements(
    link: LinkState, balances: Mapping[str, Balance], charges: Mapping[str, Charge]
) -> Iterator[Movement]:
    """Yield the movements that add the charges. A remainder that reaches a unit books that unit."""
    for counter in sorted(balances.keys() & charges.keys()):
        before, charge = balances[counter], charges[counter]
        booked, remainder = divmod(before.remainder + charge.spent, FRACTIONS)
        # Capped, or absurd reports could keep a receipt from being signed.
        capped = min(before.exact("excess") + charge.excess, limits.LARGEST_INTEGER * FRACTIONS)
        excess, excess_remainder = divmod(capped, FRACTIONS)
        change = Balance(
            spent=booked,
            returned=0 if link.is_open else -booked,
            remainder=remainder - before.remainder,
            excess=excess - before.excess,
            excess_remainder=excess_remainder - before.excess_remainder,
        )
        yield Movement(link.id, counter, change)
