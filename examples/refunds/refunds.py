"""Refunds up to 50 USD go through. Larger ones wait for someone in finance."""

import asyncio
from decimal import Decimal

from handoff_workbench.client import Authority, Client, Refused, guarded

CLAIMS = {"1042": "24.90", "1043": "50.00", "1044": "180.00", "1045": "450.00"}
AUTHORITY = Authority.parse("""
allow:
  - capabilities: [payments.refund]
    resources: ["shop://acme/orders/*"]
    max_amount: 200.00 USD
budget: {money: 400.00 USD}
expires: 2h
""")


@guarded(
    "payments.refund",
    resources="shop://acme/orders/{order}",
    amount="{amount} USD",
    key="{order}",  # an order is refunded once, however often this program runs
)
async def refund(order: str, amount: Decimal) -> str:
    print(f"PAYING {amount} USD for order {order}", flush=True)  # your payment provider goes here
    return f"refund-{order}"


async def main() -> None:
    async with Client("returns") as returns, Client("refunder") as refunder:
        handoff = await returns.delegate(
            to="refunder", goal="Refund these orders", authority=AUTHORITY, context=CLAIMS
        )
        async with (await refunder.get(handoff.id)).take() as task:
            outcomes = {}
            for order, amount in task.context.items():
                try:
                    outcomes[order] = await refund(order, Decimal(amount))
                except Refused as refusal:
                    outcomes[order] = f"refused: {refusal.code}"
            await task.complete(outcomes)
        for order, outcome in (await handoff.result()).output.items():
            print(order, outcome)
        print(f"See what was spent: handoff show {handoff.id} --tree")


asyncio.run(main())
