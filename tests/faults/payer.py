"""A receiver that pays once, and stops dead at a given point for the test to kill it."""

import sys
import time
from pathlib import Path

from handoff_workbench.client import BlockingClient, NothingHappened, OutcomeUnknown, guarded

handoff, bank, stop_at, with_check = (
    sys.argv[1],
    Path(sys.argv[2]),
    sys.argv[3],
    sys.argv[4] == "check",
)


def reach(point):
    if point == stop_at:
        print("kill me", flush=True)
        time.sleep(60)


def look_up(order, amount):
    if bank.read_text():
        return "found"
    raise NothingHappened


@guarded(
    "pay",
    amount="{amount} USD",
    key="refund:{order}",
    timeout="3s",
    check=look_up if with_check else None,
)
def refund(order, amount):
    reach("before paying")
    with bank.open("a") as statement:
        statement.write(f"{order} {amount}\n")
    reach("after paying")
    return "paid"


try:
    with BlockingClient("reviewer") as me, me.get(handoff).resume() as task:
        task.complete(result := refund(1042, "24.90"))
    print(result)
except OutcomeUnknown as unknown:
    print("unknown", unknown.action.id)
