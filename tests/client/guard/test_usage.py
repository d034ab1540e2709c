"""What `used` reports is rounded up, entry by entry."""

from decimal import Decimal

from handoff_workbench.client import guarded

from .guarding import working

FULL = {"calls": 1, "money": 50, "tokens": 1000}
CASES = [
    ({"money": "0.0149 USD"}, {"money": 2}, None),
    ({"money": f"{1e-07} USD", "tokens": 811.2}, {"money": 1, "tokens": 812}, None),
    ({"money": f"{0.1 + 0.2} usd", "tokens": Decimal("1E+2")}, {"money": 30, "tokens": 100}, None),
    ({"money": f"{Decimal('0E-8')} USD", "tokens": 0, "pages": 0}, {"money": 0, "tokens": 0}, None),
    (
        {"money": "0.10 USD", "pages": 3},
        {"money": 10},
        'it used 3 of "pages", and had reserved none',
    ),
    (
        {"money": "0.75 USD", "tokens": 5},
        {"tokens": 5},
        "it used 0.75 USD, and had reserved 0.50 USD",
    ),
    ({"money": "0.10 EUR", "tokens": "7"}, {"tokens": 7}, "it used 0.10 EUR"),
    ({"money": "0.10 USD", "tokens": None}, {"money": 10}, '"tokens" could not be read'),
    ({"money": "-1 USD", "tokens": float("nan")}, {}, '"money" could not be read'),
    ({"money": 0.0149}, {}, 'as an amount like "0.02 USD"'),
    (None, {}, "`used` failed"),
]


async def test_use_is_rounded_up_and_what_cannot_be_spent_is_on_record(live):
    @guarded("pay", amount="0.50 USD", counts={"tokens": 1000}, used=lambda case: CASES[case][0])
    async def ask(case):
        return case

    async with working(live):
        for case in range(len(CASES)):
            await ask(case)
    actions = [each.status async for each in live.client("ana").actions()][::-1]
    for (_, spent, note), action in zip(CASES, actions, strict=True):
        assert action.spent == FULL | spent
        assert note in action.last.reason if note else action.last.reason is None
