"""Comparing the usage that a tool reports with what was reserved for it."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from ..authority import Budget
from ..base.errors import InvalidInput
from ..base.money import Money, money, rounded_up
from ..base.text import quoted
from ..terms.action_terms import ActionTerms
from ..terms.budgets import MONEY
from ..terms.call_identity import decimal_of

_AMOUNT = re.compile(r"([0-9.]+(?:[eE][+-]?[0-9]{1,3})?) ?([A-Za-z]{3})")
_MOST_NOTES = 8


def usage(terms: ActionTerms, reported: Mapping[Any, Any]) -> tuple[Budget, list[str]]:
    """Return what to spend, rounded up, and a note on each entry that cannot be spent as reported.

    Such an entry is spent as it was reserved. It has no effect on the others.
    """
    used: dict[str, Any] = {}
    notes, cost = [], terms.cost
    for name, value in reported.items():
        try:
            taken = _money(value, terms.amount) if name == MONEY else math.ceil(_number(value))
        except InvalidInput:
            form = 'an amount like "0.02 USD"' if name == MONEY else "a number"
            notes.append(f"its use of {quoted(str(name))} could not be read as {form}")
            continue
        if isinstance(taken, Money):
            fits = taken.fits(terms.amount)
            shown, reserved = str(taken), str(terms.amount or "none")
        else:
            fits = name in cost and taken <= cost[name]
            shown, reserved = f"{taken} of {quoted(str(name))}", str(cost.get(name, "none"))
        if fits:
            used[name] = taken
        elif taken.minor_units if isinstance(taken, Money) else taken:
            notes.append(f"it used {shown}, and had reserved {reserved}")
    return Budget.of(used), notes[:_MOST_NOTES]


def _money(value: Any, reserved: Money | None) -> Money:
    if plain := _AMOUNT.fullmatch(str(value).strip()):
        return rounded_up(_number(plain[1]), plain[2])
    if reserved and value in (0, "0"):  # any other bare number could be in minor units
        return Money(0, reserved.currency)
    return money(value)


def _number(value: Any) -> Decimal:
    try:
        number = Decimal(str(value))
    except (InvalidOperation, ValueError):
        raise InvalidInput("is not a number") from None
    if not number.is_finite() or not 0 <= number < 10**20:
        raise InvalidInput("is out of range")
    # Float noise, even in a number given as text, must not round up to another cent.
    return decimal_of(float(number)) if len(number.as_tuple().digits) in (16, 17) else number
