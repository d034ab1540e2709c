"""Applying events to links and actions, and to their budgets, in the ledger and in a replay."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Protocol, TypeVar, cast

from ..protocol.events import Event, Metered
from ..terms.budgets import (
    MONEY,
    Balance,
    Movement,
    amounts_of,
    closing_movements,
    difference,
    hold_movements,
)
from ..terms.chains import Delegation, LinkState
from ..terms.metering import Charge, charge_movements, closing_charges, model_use, split_use
from .action import ActionRecord, evolve_action
from .grant import Grant
from .handoff import Handoff

L = TypeVar("L", Handoff, Grant)


class Accounts(Protocol):
    """The budgets of one tenant's links."""

    def chain(self, link_id: str) -> tuple[LinkState, ...]: ...
    def balances(self, link_id: str) -> dict[str, Balance]: ...
    def add_counter(self, link_id: str, counter: str, balance: Balance) -> None: ...
    def drop_counter(self, link_id: str, counter: str) -> None: ...
    def move(self, movements: Iterable[Movement]) -> None: ...


def project_link(
    accounts: Accounts,
    evolve: Callable[[L | None, Event], L],
    before: L | None,
    events: Sequence[Event],
) -> L:
    """Return a handoff or a grant after its events, and update its budget and its ancestors'."""
    after = cast(L, reduce(evolve, events, before))
    link, money = after.delegation, after.delegation.authority.money
    had = amounts_of(before.delegation.authority.budget if before else None)
    has = amounts_of(link.authority.budget)
    ends = not link.is_open and bool(has)
    if had == has and not ends:
        return after
    above, more = accounts.chain(link.parent) if link.parent else (), difference(has, had)
    for counter, total in more.items():
        if counter not in has:  # a revision dropped it, before anything could be spent
            accounts.drop_counter(link.id, counter)
        elif counter not in had:
            currency = money.currency if money and counter == MONEY else None
            accounts.add_counter(link.id, counter, Balance(total=total, currency=currency))
        elif total:
            accounts.move([Movement(link.id, counter, Balance(total=total))])
    accounts.move(hold_movements(above, "delegated", more, {}))
    if ends:
        _close(accounts, link.id, above)
    return after


def _close(accounts: Accounts, link_id: str, above: Sequence[LinkState]) -> None:
    """Move both at once: a remainder is paid out of the unit that the link returns."""
    balances = accounts.balances(link_id)
    passed_up = _charge_upwards(accounts, above, closing_charges(balances))
    accounts.move([*closing_movements(link_id, balances, above), *passed_up])


def project_metering(accounts: Accounts, link: Delegation, metered: Metered) -> None:
    """Charge a model request to its link."""
    if use := model_use(link, metered.input_tokens + metered.output_tokens, metered.cost):
        charges = split_use(accounts.balances(link.id), use)
        chain = (link,) if link.is_open else accounts.chain(link.id)
        accounts.move([*_charge_upwards(accounts, chain, charges)])


def _charge_upwards(
    accounts: Accounts, chain: Sequence[LinkState], charges: Mapping[str, Charge]
) -> Iterator[Movement]:
    """Charge the last link and, if it has ended, each one above it up to the nearest open one."""
    for link in reversed(chain) if charges else ():
        yield from charge_movements(link, accounts.balances(link.id), charges)
        if link.is_open:
            return


def project_actions(
    accounts: Accounts, before: Mapping[str, ActionRecord], events: Sequence[Event]
) -> dict[str, ActionRecord]:
    """Return some actions under one link after their events, and update the chain's budgets."""
    after: dict[str, ActionRecord] = {}
    for event in events:
        name = event.subject
        after[name] = evolve_action(after.get(name) or before.get(name), event)
    chain, movements = accounts.chain(after[events[0].subject].link), list[Movement]()
    for name, action in after.items():
        held = difference(action.held, before[name].held if name in before else {})
        movements += hold_movements(chain, "unsettled", held, action.spent)
    accounts.move(movements)
    return after
