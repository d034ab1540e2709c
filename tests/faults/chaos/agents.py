"""A user's program that lives through the upgrade: `begin` on the release, `finish` on today's.

It is run by its path, so that it imports whichever release the process has. Its payments go to a
file, as the record of what really happened.
"""

import asyncio
import sys
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path

from handoff_workbench.client import Client, HandoffError, NothingHappened, Refused, guarded

STATES = (
    *("lapsed", "created", "approved", "offered", "claimed", "accepted", "started", "completed"),
    *("changes_requested", "rejected", "escalated"),
)
MEMBERS = ("approver", "sender", "receiver")
BANK, READY = Path("upgrade.bank"), Path("upgrade.ready")
PAYMENT, BUDGET = 20, 30  # so that a second payment must be refused


def authority(money, expires, depth):
    allow = [{"capabilities": ["pay"], "max_amount": f"{money} USD"}]
    return {"allow": allow, "budget": {"money": f"{money} USD"}, "expires": expires, "depth": depth}


def look_up(handoff, order):
    if f"{handoff} {order}\n" in BANK.read_text():
        return "paid"
    raise NothingHappened


@guarded("pay", amount=f"{PAYMENT} USD", key="{handoff}:{order}", timeout="10s", check=look_up)
def pay(handoff, order):
    with BANK.open("a") as bank:
        bank.write(f"{handoff} {order}\n")
    return "paid"


async def work(handoff, completes=True):
    async with handoff.take() if handoff.state == "offered" else handoff.resume() as task:
        await asyncio.to_thread(pay, handoff.id, "first")
        try:
            await asyncio.to_thread(pay, handoff.id, "second")
        except Refused as error:
            if error.code != "exceeds_budget":
                raise
        if not completes:
            raise asyncio.CancelledError  # as when a receiver is stopped: the handoff stays its own
        await task.complete("paid")


STEPS = {
    "created": ("approver", lambda it: it.approve()),
    "approved": ("sender", lambda it: it.offer()),
    **dict.fromkeys(("offered", "claimed", "accepted", "started"), ("receiver", work)),
    "completed": ("sender", lambda it: it.verify()),
    "changes_requested": ("sender", lambda it: it.revise(context="As asked")),
    "rejected": ("sender", lambda it: it.revise(context="Once more")),
    "escalated": ("admin", lambda it: it.resolve()),
    "lapsed": ("sender", lambda it: it.cancel()),
}
_CLAIM = [STEPS["created"], ("receiver", lambda it: it.claim())]
PATHS = {
    "created": [],
    "approved": _CLAIM[:1],
    "offered": _CLAIM[:1],
    "claimed": _CLAIM,
    "accepted": [*_CLAIM, ("receiver", lambda it: it.accept())],
    "started": [STEPS["created"], ("receiver", lambda it: work(it, completes=False))],
    "completed": [STEPS["created"], STEPS["offered"]],
    "changes_requested": [("approver", lambda it: it.request_changes("Say more"))],
    "rejected": [STEPS["created"], ("receiver", lambda it: it.reject("Not now"))],
    "escalated": [("sender", lambda it: it.escalate("Who does this?"))],
    "lapsed": [*_CLAIM, ("sender", lambda it: it.wait("lapsed"))],
}


async def create(clients, goal, **terms):
    terms |= {"to": "receiver", "authority": authority(BUDGET, "2h", 0)}
    return await clients["sender"].delegate(goal=goal, **terms)


async def leave_open(clients, state):
    bounds = {"lease": "2s", "backoff": "1h"} if state == "lapsed" else {}
    handoff = await create(clients, f"Stay {state}", hold=state == "approved", bounds=bounds)
    for who, step in PATHS[state]:
        seen = await clients[who].get(handoff.id)
        await asyncio.wait([task := asyncio.create_task(step(seen))])
        assert task.cancelled() or not task.exception(), task.exception()


async def drive(clients, handoff):
    """Take a handoff from any state to its end."""
    while True:
        try:
            await handoff.refresh()
            if handoff.status.is_final:
                return
            who, step = STEPS[handoff.state]
            if (seen := await clients[who].get(handoff.id)).state == handoff.state:
                await step(seen)
        except HandoffError as error:
            print(handoff.id, handoff.state, repr(error), file=sys.stderr)
            await asyncio.sleep(1)


async def begin(clients):
    for name, key in KEYS.items():
        roles = ["approver"] if name == "approver" else []
        await clients["admin"].enrol(name, key.public, agent=not roles, roles=roles)
    await clients["admin"].grant("sender", authority(10**5, "1d", 1))
    await asyncio.gather(*(leave_open(clients, state) for state in STATES))
    numbers = count()

    async def keep_busy():
        while True:
            with suppress(HandoffError):
                await drive(clients, await create(clients, f"Order {next(numbers)}"))
                await asyncio.to_thread(READY.touch)
            await asyncio.sleep(0.2)

    await asyncio.gather(*(keep_busy() for _ in range(4)))


async def finish(clients):
    while True:
        with suppress(HandoffError):
            every = [each async for each in clients["sender"].handoffs()]
            if all(each.status.is_final for each in every):
                return
            await asyncio.gather(*(drive(clients, each) for each in every))
        await asyncio.sleep(1)


async def main(phase, url):
    async with AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(Client(name, url=url, home="home"))
            for name in ("admin", *MEMBERS)
        }
        await {"begin": begin, "finish": finish}[phase](clients)


if __name__ == "__main__":
    if sys.argv[1] == "begin":
        from handoff_workbench.client.home import Home  # only the release has this module

        KEYS = {name: Home("home").ensure_key(name) for name in MEMBERS}
    asyncio.run(main(*sys.argv[1:]))
