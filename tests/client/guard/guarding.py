"""Guarded tools, and a task to call them under."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal

import pytest

from handoff_workbench.client import (
    NothingHappened,
    Refused,
    guarded,
)

from ...live import eventually
from ...tenant import paying

ANA = "ana@acme.example"
LARGE = {"name": "large", "when": {"amount": {"over": "10 USD"}}, "approve": {}}


@dataclass
class Paid:
    number: int
    amount: Decimal


class Bank:
    """What really happened is in `paid`."""

    def __init__(self):
        self.paid, self.fault = [], None

    @guarded("pay", amount="{amount} USD", recipients="{to}", ignore="self")
    async def pay(self, amount, to=ANA) -> Paid:
        if isinstance(self.fault, NothingHappened):
            raise self.fault
        self.paid.append(amount)
        if self.fault:
            raise self.fault
        return Paid(len(self.paid), Decimal(amount))


@guarded("read", resources="shop://acme/{path}", read_only=True)
def read(path=None):
    return f"the text of {path}"


@asynccontextmanager
async def working(live, authority=None, client=None, **options):
    tenant = live.tenant
    grant = await tenant.funded(100)
    running = await tenant.started(grant, "reviewer", authority or paying(50))
    async with (await (client or live.client("reviewer")).get(running.id)).resume(
        **options
    ) as task:
        yield task


@asynccontextmanager
async def refusing(code):
    with pytest.raises(Refused) as error:
        yield error
    assert error.value.code == code, error.value


async def waiting_action(live, who="omar"):
    client = live.client(who)
    return await eventually(lambda: anext(client.actions(state="waiting"), None))


async def reported(live, task):
    reports = [each async for each in live.client("ana").reports(task.id)]
    return [(c.capability, c.refusal, c.observed) for report in reports[::-1] for c in report.calls]
