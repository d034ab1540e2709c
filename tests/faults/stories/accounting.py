"""Comparing the ledger with the tools' real effects, and with what the clients were told."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import select

from handoff_workbench.ledger.db import tables

from ...invariants import FINAL, one_moment

OPEN_ACTIONS = ("waiting", "approved", "reserved", "unknown")


class Budget(NamedTuple):
    amount: int
    parent: str | None


class Acknowledged(NamedTuple):
    signer: str
    key: str
    command: str
    head: str


@dataclass
class Observed:
    """What the clients asked for and were told. None of it is read from the ledger."""

    budgets: dict = field(default_factory=dict)
    """A `Budget` for each grant and handoff, by id."""
    asked: dict = field(default_factory=dict)
    """When each order was first asked for."""
    revoked: dict = field(default_factory=dict)
    """When the revocation of each link was acknowledged, on the same clock."""
    paid_orders: set = field(default_factory=set)
    refused_orders: set = field(default_factory=set)
    acknowledged: set = field(default_factory=set)
    refused_commands: set = field(default_factory=set)

    def chain(self, link):
        while link in self.budgets:
            yield link
            link = self.budgets[link].parent


class Event(NamedTuple):
    position: int
    subject: str
    type: str
    hash: str
    command: str | None
    actor: str | None


class Action(NamedTuple):
    id: str
    state: str
    order: int
    link: str
    amount: Decimal


@dataclass
class Stored:
    """What the ledger holds."""

    events: list
    handoffs: dict
    """The state of each."""
    actions: list


def read_ledger(database, tenant):
    def rows(table, *columns):
        return db.execute(select(*table.c[columns]).where(table.c.tenant == tenant)).all()

    def action(name, state, link, body):
        terms = json.loads(body)["terms"]
        order, amount = terms["recipients"][0].partition("@")[0], terms["amount"].split()[0]
        return Action(name, state, int(order), link, Decimal(amount))

    with one_moment(database) as db:
        return Stored(
            [Event(*row) for row in rows(tables.events, *Event._fields)],
            dict(rows(tables.handoffs, "id", "state")),
            [action(*row) for row in rows(tables.actions, "id", "state", "link", "body")],
        )


def offenders(effects, observed, stored):
    """Return, for each kind of harm, a sentence for each case of it."""
    checks = {"lost": _lost, "duplicated": _duplicated, "overspent": _overspent, "stuck": _stuck}
    return {harm: sorted(check(effects, observed, stored)) for harm, check in checks.items()}


def _lost(effects, observed, stored):
    events = {(each.command, each.hash) for each in stored.events}
    for each in observed.acknowledged:
        if (each.command, each.head) not in events:
            yield f"{each.command} of {each.signer} was acknowledged, and is not in the ledger"
    for link in observed.budgets.keys() - {each.subject for each in stored.events}:
        yield f"{link} was created, and is not in the ledger"

    done = {(it.order, it.link, it.amount): it.id for it in stored.actions if it.state == "done"}
    for order, link, amount in set(effects) - done.keys():
        yield f"order {order} was paid {amount} USD under {link}, and no done action says so"
    for payment in done.keys() - set(effects):
        yield f"{done[payment]} is done, and had no such effect"
    for order in observed.paid_orders - {each.order for each in effects}:
        yield f"order {order} was not paid, and its caller was told that it was"


def _duplicated(effects, observed, stored):
    for (order, link), times in _repeated((each.order, each.link) for each in effects):
        yield f"order {order} was paid {times} times under {link}"
    for order, times in _repeated(each.order for each in stored.actions if each.state == "done"):
        yield f"order {order} has {times} done actions"

    applied = [each.command for each in stored.events if each.actor]  # only its first event has one
    for command, times in _repeated(applied):
        yield f"{command} applied {times} times"
    for (signer, key), times in _repeated((it.signer, it.key) for it in observed.acknowledged):
        yield f"the key {key} of {signer} got {times} different outcomes"
    # A refused client tries again, so a refused command that applied is a duplicate too.
    for command in observed.refused_commands.intersection(applied):
        yield f"{command} was refused, and applied"
    for handoff in stored.handoffs.keys() - observed.budgets.keys():
        yield f"{handoff} exists, and no sender was told of it"


def _overspent(effects, observed, stored):
    spent = Counter()
    for effect in effects:
        spent.update(dict.fromkeys(observed.chain(effect.link), effect.amount))
    for link, amount in spent.items():
        if amount > (budget := observed.budgets[link].amount):
            yield f"{link} spent {amount} USD of {budget}"

    position = {(each.subject, each.type): each.position for each in stored.events}
    reserved_at = defaultdict(int)
    for each in stored.actions:
        if each.state == "done":
            reserved_at[each.order] = position.get((each.id, "reserved"), 0)
    for order, link, _ in effects:
        if order in observed.refused_orders:
            yield f"order {order} was refused under {link}, and paid"
        for above in observed.revoked.keys() & observed.chain(link):
            # The clients' clock does not depend on the ledger, and the ledger's order is exact.
            asked_later = observed.asked[order] > observed.revoked[above]
            if asked_later or reserved_at[order] > position.get((above, "revoked"), float("inf")):
                yield f"order {order} was reserved after {above} was revoked, and paid"


def _stuck(_effects, _observed, stored):
    yield from (f"{name} is {it}" for name, it in stored.handoffs.items() if it not in FINAL)
    yield from (f"{it.id} is {it.state}" for it in stored.actions if it.state in OPEN_ACTIONS)


def _repeated(items):
    return [(item, times) for item, times in Counter(items).items() if times > 1]
