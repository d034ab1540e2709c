"""Each check of the fault run fires on a record that is doctored in one way, and no other does."""

import pytest

from .accounting import Acknowledged, Action, Budget, Event, Observed, Stored, offenders
from .bank import Effect


class Run:
    """A sound run: a child pays 20 USD of 30, a second payment is released, and it is revoked."""

    def __init__(self):
        self.effects = [Effect(1, "child", 20)]
        self.observed = Observed(
            budgets={"top": Budget(50, None), "child": Budget(30, "top")},
            asked={1: 10.0, 2: 11.0},
            revoked={"top": 12.0},
            paid_orders={1},
            refused_orders={2},
            acknowledged={Acknowledged("eve", "k1", "reserve", "h3")},
            refused_commands={"forged"},
        )
        events = [
            Event(10, "top", "created", "h1", "create top", "triage"),
            Event(20, "child", "created", "h2", "create child", "reviewer"),
            Event(30, "a_1", "reserved", "h3", "reserve", "eve"),
            Event(40, "top", "revoked", "h4", "revoke", "ana"),
        ]
        actions = [Action("a_1", "done", 1, "child", 20), Action("a_2", "not_done", 2, "child", 5)]
        self.stored = Stored(events, {"top": "revoked", "child": "revoked"}, actions)

    def found(self):
        found = offenders(self.effects, self.observed, self.stored)
        return {harm: cases for harm, cases in found.items() if cases}

    def pay(self, order, link, amount):
        self.effects.append(Effect(order, link, amount))
        self.stored.actions.append(Action(f"a_{order}0", "done", order, link, amount))
        self.observed.asked.setdefault(order, 11.0)

    def change(self, rows, index, **fields):
        rows = getattr(self.stored, rows)
        rows[index] = rows[index]._replace(**fields)


def test_a_sound_run_has_no_offenders():
    assert Run().found() == {}


def test_spending_a_whole_budget_is_no_offence():
    (run := Run()).pay(3, "child", 10)
    assert run.found() == {}


DOCTORED = {
    "lost": {
        "reserve of eve was acknowledged": lambda run: run.change("events", 2, hash="other"),
        "child was created": lambda run: run.stored.events.pop(1),
        "order 3 was paid 5 USD": lambda run: (run.pay(3, "child", 5), run.stored.actions.pop()),
        "under child, and no done action": lambda run: run.change("actions", 0, state="not_done"),
        "order 1 was paid 20 USD": lambda run: run.change("actions", 0, amount=19),
        "a_1 is done, and had no such": lambda run: run.change("actions", 0, link="top"),
        "a_2 is done, and had no such": lambda run: run.change("actions", 1, state="done"),
        "order 2 was not paid": lambda run: run.observed.paid_orders.add(2),
    },
    "duplicated": {
        "order 3 was paid 2 times": lambda run: (
            run.pay(3, "child", 5),
            run.effects.append(run.effects[-1]),
        ),
        "order 1 has 2 done actions": lambda run: run.stored.actions.append(run.stored.actions[0]),
        "revoke applied 2 times": lambda run: run.stored.events.append(run.stored.events[3]),
        "the key k1 of eve got 2": lambda run: run.observed.acknowledged.add(
            Acknowledged("eve", "k1", "revoke", "h4")
        ),
        "forged was refused, and applied": lambda run: run.change("events", 0, command="forged"),
        "twin exists": lambda run: run.stored.handoffs.update(twin="expired"),
    },
    "overspent": {
        "child spent 31 USD of 30": lambda run: run.pay(3, "child", 11),
        "top spent 51 USD of 50": lambda run: run.pay(3, "top", 31),
        "order 2 was refused": lambda run: run.pay(2, "child", 5),
        "order 1 was reserved after top": lambda run: run.observed.asked.update({1: 13.0}),
        "after top was revoked, and paid": lambda run: run.change("events", 2, position=41),
    },
    "stuck": {
        "child is started": lambda run: run.stored.handoffs.update(child="started"),
        "a_2 is reserved": lambda run: run.change("actions", 1, state="reserved"),
        "a_2 is unknown": lambda run: run.change("actions", 1, state="unknown"),
    },
}


@pytest.mark.parametrize(("harm", "said"), [(it, said) for it in DOCTORED for said in DOCTORED[it]])
def test_a_doctored_record_is_reported_with_its_offender(harm, said):
    DOCTORED[harm][said](run := Run())
    found = run.found()
    assert found.keys() == {harm}
    assert any(said in each for each in found[harm]), found
