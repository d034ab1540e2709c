"""Equal values are one call, however they are spelled."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import SecretStr

from handoff_workbench.client import AlreadyDone, Binding, guarded
from handoff_workbench.client.guard.proxying import run_bound

from .guarding import ANA, refusing, working

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
ID = "0b54c8f2-7a1e-4c55-9d0a-3f6e2b1c9a77"
SAME = [
    (
        {"amount": Decimal("24.9")},
        {"amount": Decimal("24.90")},
        {"amount": 24.9},
        {"amount": "24.900"},
    ),
    ({"amount": 10}, {"amount": 10.0}, {"amount": Decimal("1E+1")}),
    ({"amount": 0.3}, {"amount": 0.1 + 0.2}),
    ({"currency": "USD"}, {"currency": "usd"}, {}),
    ({"to": [ANA, "bo@acme.example"]}, {"to": ["Bo@acme.example", ANA]}),
    ({"note": 5}, {"note": 5.0}, {"note": Decimal("5.00")}, {"note": "5"}),
    ({"note": NOON}, {"note": NOON.astimezone(timezone(timedelta(hours=2)))}),
    ({"note": "2026-03-02T12:00:00Z"}, {"note": "2026-03-02T13:00:00.000+01:00"}),
    ({"note": {Decimal("1.0"), 10, 9}}, {"note": frozenset([9.0, 10, 1])}),
    ({"note": {"a": (1, 2), "b": "caf\u00e9"}}, {"note": {"b": "cafe\u0301", "a": [1, 2]}}),
    ({"note": UUID(ID)}, {"note": ID.upper()}),
]


def refunds(**binding):
    ran = []

    @guarded("pay", amount="{amount} {currency}", recipients="{to}", **binding)
    async def refund(order, amount=1, currency="USD", to=ANA, note=None):
        ran.append(order)
        return order

    return refund, ran


@pytest.mark.parametrize("key", [None, "{order}"])
async def test_each_spelling_of_a_call_is_that_call(live, key):
    refund, ran = refunds(key=key)
    async with working(live):
        for order, (first, *others) in enumerate(SAME, 1040):
            await refund(order, **first)
            for spelled, other in zip((str(order), float(order), order), others, strict=False):
                if key:
                    assert await refund(spelled, **other) == order
                else:
                    with pytest.raises(AlreadyDone, match=f"result: {order}"):
                        await refund(spelled, **other)
    assert ran == list(range(1040, 1040 + len(SAME)))


async def test_values_that_only_look_alike_are_different_calls(live):
    refund, ran = refunds()
    notes = ["1.1", "1.10", "007", 7, [1, 2], [2, 1], True, 1, NOON, NOON.replace(tzinfo=None)]
    notes += [SecretStr("first"), SecretStr("second")]
    async with working(live):
        for note in notes:
            await refund(1, note=note)
    assert len(ran) == len(notes)


async def test_a_key_is_one_call_under_another_handoff_only_with_equal_values(live):
    refund, ran = refunds(key="{order}")
    async with working(live):
        await refund(Decimal("7.50"), Decimal("24.9"))
    async with working(live):
        assert await refund(7.5, Decimal("24.90")) == "7.50"
        async with refusing("key_reused"):
            await refund(7.5, Decimal("24.91"))
    assert len(ran) == 1


async def test_a_default_that_a_proxy_does_not_forward_is_part_of_the_call(live):
    binding, whole = Binding.of({"capability": "pay"}), {"order": 1, "fast": False}

    async def run():
        return "paid"

    async with working(live) as task:
        await run_bound(task, binding, "pay", {"order": 1}, run, with_defaults=whole)
        with pytest.raises(AlreadyDone):
            await run_bound(task, binding, "pay", whole, run, with_defaults=whole)
