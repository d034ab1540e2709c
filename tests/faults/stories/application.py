"""The stories' use of the shipped client.

The client retries its own requests. When it gives up, this does what the manual tells an
application to do, and counts it in `recoveries`. Any other error fails the run, and so does a
client that gives up early.
"""

import asyncio
import sys
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count

from handoff_workbench.client import NothingHappened, OutcomeUnknown, Refused, Unreachable
from handoff_workbench.integrations.gateway import connect

from ...tenant import paying
from .accounting import Budget, Observed
from .bank import BankError, receipt
from .tools import GATEWAY, UnknownAction, gateway_tool, guarded_tool

_EARLY = 3  # seconds; the gateway retries for 8, and the other clients for 60
# A command that got no answer may apply late, and overtake the one that replaces it.
_OVERTAKEN = ("stale_version", "wrong_state", "not_live")
_PAUSE = 0.5  # seconds


async def together(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
    return [each.result() for each in tasks]


def order_of(action):
    return int(action.status.terms.recipients[0].partition("@")[0])


class Application:
    def __init__(self, clients, bank, gateway_url):
        self.clients, self.bank, self.gateway_url = clients, bank, gateway_url
        self.observed = Observed()
        self.recoveries, self.refusals, self.counts = Counter(), Counter(), Counter()
        self._tool, self._numbers = guarded_tool(bank), count(1)
        self._offers = defaultdict(asyncio.Queue)

    def new_key(self):
        return f"story-{next(self._numbers)}"

    def gave_up(self, error, began, recovery):
        """Count a recovery, unless it would do the retrying that the client should have done."""
        said = f"gave up after {(seconds := time.monotonic() - began):.1f} s: {error!r}"
        assert isinstance(error, Unreachable) and seconds > _EARLY, said  # noqa: PT018
        print(said, file=sys.stderr)
        self.recoveries[f"{recovery} after Unreachable"] += 1

    async def call(self, method, *arguments, **options):
        """Make a call that is safe to repeat, because it only reads or has an idempotency key."""
        while True:
            began = time.monotonic()
            try:
                return await method(*arguments, **options)
            except Unreachable as error:
                self.gave_up(error, began, "repeated")
            except Refused as error:
                if error.code != "unconfirmed":
                    raise
                self.recoveries["repeated after unconfirmed"] += 1
            await asyncio.sleep(_PAUSE)

    async def command(self, method, *arguments, **options):
        return await self.call(method, *arguments, key=self.new_key(), **options)

    async def unless_refused(self, codes, coroutine):
        """Return the coroutine's result, or None if it is refused with one of these codes."""
        try:
            return await coroutine
        except Refused as error:
            if error.code not in codes:
                raise
            self.refusals[error.code] += 1
            return None

    # Handoffs

    async def delegate(self, sender, parent, to, budget, depth=0, **terms):
        authority = paying(budget, depth, "2h" if depth else "1h")
        terms |= {"to": to, "goal": "Pay the orders", "authority": authority, "parent": parent}
        handoff = await self.command(sender.delegate, **terms)
        self.observed.budgets[handoff.id] = Budget(budget, parent)
        return handoff

    async def listen(self, receiver):
        """Collect the receiver's offers, so that one that is never announced stops its story."""

        async def collect():
            async for offer in self.clients[receiver].offers():
                self._offers[offer.id].put_nowait(offer)

        await self.call(collect)

    async def offer(self, handoff):
        return await self._offers[handoff.id].get()

    async def work(self, offer, job, pause=False):
        """Take or resume a handoff, run `job(task)`, and then complete or pause it."""
        has_worked = was_interrupted = False
        while True:
            began = time.monotonic()
            try:
                async with offer.take() if offer.state == "offered" else offer.resume() as task:
                    if not has_worked:
                        await job(task)
                        has_worked = True
                    await (task.pause(for_user=True) if pause else task.complete({"paid": True}))
                return
            except Unreachable as error:
                self.gave_up(error, began, "resumed")
                was_interrupted = True
            except Refused as error:
                if not (was_interrupted and error.code in _OVERTAKEN) or offer.status.is_final:
                    raise
                await asyncio.sleep(_PAUSE)
            await self.call(offer.refresh)
            if has_worked and offer.state != "started":
                return

    async def carry_out(self, handoff, job):
        """Have the receiver do the job, while the sender waits to verify the result."""
        offer = await self.offer(handoff)
        _, result = await together(self.work(offer, job), self.call(handoff.result))
        assert (handoff.state, result.output) == ("verified", {"paid": True})

    # Payments

    @asynccontextmanager
    async def through_gateway(self, task):
        async with AsyncExitStack() as stack:
            mcp = await self.call(
                lambda: stack.enter_async_context(connect(self.gateway_url, task, to=GATEWAY))
            )
            self.counts["gateway connections"] += 1
            yield gateway_tool(mcp)

    def new_order(self):
        order = len(self.observed.asked) + 1
        self.observed.asked[order] = time.monotonic()
        return order

    async def pay(self, task, amount, tool=None, may_be_refused=(), twice=False):
        """Pay a new order, and return whether it was paid. `twice` repeats the finished call."""
        order = self.new_order()
        call = partial(self._until_known, tool or self._tool, order, task.id, amount)
        if (answer := await self.unless_refused(may_be_refused, call())) is None:
            if "revoked" not in may_be_refused:  # a revocation may also cut off a running tool
                self.observed.refused_orders.add(order)
            return False
        assert answer == receipt(order), answer
        self.observed.paid_orders.add(order)
        if twice:
            assert await call() == answer
            self.counts["repeated calls"] += 1
        return True

    async def _until_known(self, tool, *arguments):
        while True:
            try:
                return await self.call(tool, *arguments)
            except (BankError, NothingHappened):
                self.recoveries["repeated after the tool failed"] += 1
            except OutcomeUnknown as error:
                await self.settle(error.action.id)
            except UnknownAction as error:
                await self.settle(*error.args)

    async def settle(self, action_id):
        """As the principal, look up an unknown action in the bank's record, and settle it."""
        action = await self.call(self.clients["ana"].action, action_id)
        if action.state != "unknown":  # its guard has yet to report
            await asyncio.sleep(_PAUSE)
            return
        order = order_of(action)
        done = any(each.order == order for each in self.bank.effects())
        await self.command(action.settle, done=done, result=receipt(order) if done else None)
        self.recoveries[f"unknown, settled as {'done' if done else 'not_done'}"] += 1
