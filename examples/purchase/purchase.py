"""A purchase request: one agent reads its quote, one checks the supplier, a person approves."""

import os
import sys
from contextlib import suppress
from typing import Any

import register

from handoff_workbench.client import BlockingClient, BlockingHandoff, Unfinished, guarded

QUOTES = {"17": "supplier: acme\nitem: 40 chairs\namount: 3800.00 EUR"}  # 18 came without one


@guarded("orders.place", resources="erp://suppliers/{supplier}", amount="{amount}", key="{request}")
def place_order(request: str, supplier: str, amount: str) -> str:
    print(f"ORDERING from {supplier} for {amount}", flush=True)  # your purchasing system goes here
    return f"order-{request}"


def allowing(capability: str) -> dict[str, Any]:
    return {"allow": {"capabilities": capability}, "expires": "10m"}


def read_quote(purchasing: BlockingClient, request: str) -> dict[str, str]:
    handoff = purchasing.delegate(
        to="reader",
        goal="Say what the quote offers",
        authority=allowing("documents.read"),
        context={"quote": QUOTES.get(request)},
        output_schema={"required": ["supplier", "item", "amount"]},
        work=f"request-{request}",
    )
    needs = {"context": "quote"}
    with BlockingClient("reader") as reader, reader.get(handoff.id).take(expect=needs) as task:
        task.complete(dict(line.split(": ") for line in task.context["quote"].splitlines()))
    return dict(handoff.result().output)


def check_supplier(purchasing: BlockingClient, request: str) -> dict[str, Any]:
    """Return a fact, with the revision of the record that it is based on."""
    handoff = purchasing.delegate(
        to="checker",
        goal="Check that Acme may be paid",
        authority=allowing("suppliers.read"),
        work=f"request-{request}",
    )
    with BlockingClient("checker") as checker, checker.get(handoff.id).take() as task:
        task.require("suppliers.read")
        record = register.record()
        claim = f"Acme may be paid, to the account {record['account']}"
        task.complete({"claim": claim, "source": register.SOURCE, "revision": record["revision"]})
    fact = dict(handoff.result().output, status="verified")
    print(f"Checked: {fact['claim']}", flush=True)
    return fact


def ask_to_buy(purchasing: BlockingClient, request: str) -> BlockingHandoff:
    quote = read_quote(purchasing, request)
    order = {
        "capabilities": "orders.place",
        "resources": f"erp://suppliers/{quote['supplier']}",
        "max_amount": quote["amount"],
    }
    return purchasing.delegate(
        to="buyer",
        goal=f"Buy {quote['item']}",
        authority={"allow": order, "budget": {"money": quote["amount"]}, "expires": "1d"},
        facts=[check_supplier(purchasing, request)],
        context=quote,
        work=f"request-{request}",
    )


def buy(handoff_id: str, request: str) -> None:
    with BlockingClient("buyer") as buyer:
        handoff = buyer.get(handoff_id)
        with handoff.take() if handoff.state == "offered" else handoff.resume() as task:
            order = place_order(request, task.context["supplier"], task.context["amount"])
            if "--crash" in sys.argv:
                os._exit(1)  # at the worst moment: the order is placed, but not reported
            task.complete(order)


def main(request: str) -> None:
    with BlockingClient("purchasing") as purchasing:
        earlier = next(purchasing.handoffs(work=f"request-{request}", receiver="buyer"), None)
        handoff = earlier or ask_to_buy(purchasing, request)
        while handoff.state not in ("completed", "verified"):
            if handoff.state == "created":
                print(f"It waits for finance: handoff approve {handoff.id} --as fay", flush=True)
            handoff.wait("offered", "started", "changes_requested", "rejected")
            if handoff.state in ("changes_requested", "rejected"):
                handoff.revise(facts=[check_supplier(purchasing, request)])
                continue
            with suppress(Unfinished):  # the supplier changed after the approval
                buy(handoff.id, request)
            handoff.refresh()
        print(f"Done: {handoff.result().output}")


try:
    main(sys.argv[1] if sys.argv[1:] else "17")
except Unfinished as stopped:
    sys.exit(f"Stopped: {stopped.status.last}")
