"""Applying budget movements to the `budgets` table. `core.terms.budgets` computes them."""

from collections.abc import Iterable

from sqlalchemy import bindparam, delete, update

from ...core.state.action import ActionRecord
from ...core.terms.budgets import (
    BALANCE_PARTS,
    MONEY,
    Movement,
    amounts_of,
    closing_movements,
    difference,
    hold_movements,
)
from ...core.terms.chains import Delegation
from ..db.statements import add, run
from ..db.tables import budgets
from ..lookups import SqlRecords

_ADD = (
    update(budgets)
    .filter_by(tenant=bindparam("of"), link=bindparam("in_link"), counter=bindparam("named"))
    .values({part: budgets.c[part] + bindparam(f"more_{part}") for part in BALANCE_PARTS})
)


def account_for_link(stored: SqlRecords, before: Delegation | None, after: Delegation) -> None:
    had = amounts_of(before.authority.budget if before else None)
    has = amounts_of(after.authority.budget)
    ends = not after.is_open and bool(has)
    if had == has and not ends:
        return
    above = stored.chain(after.parent) if after.parent else ()
    if had != has:
        _update_totals(stored, after, had, has)
        _apply(stored, hold_movements(above, "delegated", difference(has, had), {}))
    if ends:
        _apply(stored, closing_movements(after.id, stored.balances(after.id), above))


def account_for_actions(
    stored: SqlRecords, changes: list[tuple[ActionRecord | None, ActionRecord]]
) -> None:
    """Apply the budget changes of some actions, which must all be under one link."""
    chain = stored.chain(changes[0][1].link)
    movements = (
        hold_movements(
            chain, "unsettled", difference(after.held, before.held if before else {}), after.spent
        )
        for before, after in changes
    )
    _apply(stored, (movement for each in movements for movement in each))


def _update_totals(
    stored: SqlRecords, link: Delegation, had: dict[str, int], has: dict[str, int]
) -> None:
    own, money = {"tenant": stored.tenant, "link": link.id}, link.authority.money
    for counter, more in difference(has, had).items():
        row = own | {"counter": counter}
        if counter not in has:  # a revision dropped it, before anything could be spent
            stored.db.execute(delete(budgets).filter_by(**row))
        elif counter in had:
            stored.db.execute(update(budgets).filter_by(**row).values(total=budgets.c.total + more))
        else:
            currency = money.currency if money and counter == MONEY else None
            parts = dict.fromkeys(BALANCE_PARTS, 0) | {"total": more}
            add(stored.db, budgets, {**row, **parts, "currency": currency})


def _apply(stored: SqlRecords, movements: Iterable[Movement]) -> None:
    """Update each row once, in lock order: links as given, then counters by name."""
    sums: dict[str, dict[str, dict[str, int]]] = {}
    for link, counter, change in movements:
        row = sums.setdefault(link, {}).setdefault(counter, dict.fromkeys(BALANCE_PARTS, 0))
        for part in BALANCE_PARTS:
            row[part] += getattr(change, part)
    rows = [
        {"of": stored.tenant, "in_link": link, "named": counter}
        | {f"more_{part}": more for part, more in counters[counter].items()}
        for link, counters in sums.items()
        for counter in sorted(counters)
    ]
    if rows:
        run(stored.db, _ADD, *rows)
