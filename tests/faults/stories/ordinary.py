"""The stories of honest agents and people. Each runs under `grant`, which triage holds."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.service import RPCError

from ...tenant import CONVERSATION, paying
from .accounting import Budget
from .application import together

POLICY = {
    "handoffs": [
        {"name": "small budgets", "when": {"amount": {"up_to": "100 USD"}}, "allow": True}
    ],
    "actions": [
        {"name": "large payments", "when": {"amount": {"over": "50 USD"}}, "approve": {"count": 1}}
    ],
}
_OVER_BUDGET, _STOPPED = ("exceeds_budget",), ("revoked", "not_live")
_POLL = 0.5  # seconds


class OrdinaryStories:
    def __init__(self, app, grant, temporal, rng):
        self.app, self.grant, self.temporal, self.rng = app, grant, temporal, rng
        self.triage, self.ana, self.omar = (app.clients[it] for it in ("triage", "ana", "omar"))

    async def single_payment(self):
        await self.app.carry_out(await self._top(10), lambda task: self.app.pay(task, 10))

    async def withdrawn_offers(self):
        """A sender makes five offers, and cancels four while the receiver carries out one."""
        app = self.app
        kept, *others = await together(*(self._top(10) for _ in range(5)))
        await together(
            app.carry_out(kept, lambda task: app.pay(task, 10)),
            *(app.command(each.cancel, "Not needed") for each in others),
        )

    async def tree(self):
        """A handoff and its two children pay at once, and each asks for more than it has."""
        app = self.app

        async def childs_job(task):
            await together(*(app.pay(task, 20, None, _OVER_BUDGET) for _ in range(2)))

        async def job(task):
            children = await together(*(app.delegate(task, task.id, "eve", 30) for _ in range(2)))
            async with app.through_gateway(task) as remote:  # so two guards race for one budget
                await together(
                    *(app.pay(task, 20, tool, _OVER_BUDGET) for tool in (None, remote) * 2),
                    *(app.carry_out(each, childs_job) for each in children),
                )

        await app.carry_out(await self._top(100, depth=1), job)

    async def shared_grant(self):
        """Three trees race for a grant that covers two. Only the budget's lock orders them."""
        app, root = self.app, self.app.observed.budgets[self.grant].parent
        grant = await app.command(self.ana.grant, "triage", paying(70, 1, "1d"), parent=root)
        app.observed.budgets[grant.id] = Budget(70, root)
        creating = (app.delegate(self.triage, grant.id, "eve", 30) for _ in range(3))
        made = await together(*(app.unless_refused(_OVER_BUDGET, each) for each in creating))
        assert made.count(None) <= 1, "the grant covers two"
        await together(*(app.carry_out(it, lambda task: app.pay(task, 30)) for it in made if it))

    async def repeated_calls(self):
        """An agent repeats finished calls with their keys, in its process and by the gateway."""
        app = self.app

        async def job(task):
            async with app.through_gateway(task) as remote:
                await together(*(app.pay(task, 10, tool, twice=True) for tool in (None, remote)))

        await app.carry_out(await self._top(100), job)

    async def revocation(self):
        """The principal revokes a handoff while it and its child are paying."""
        app, top = self.app, await self._top(100, depth=1)
        children, paying_tasks = asyncio.Queue(), asyncio.Queue()

        async def keep_paying(task, tool=None):
            paying_tasks.put_nowait(task)
            for _ in range(4):
                await app.pay(task, 5, tool, _STOPPED)
            await asyncio.Event().wait()  # until the guard cancels it

        async def tops_job(task):
            children.put_nowait(await app.delegate(task, task.id, "eve", 30))
            await keep_paying(task)

        async def childs_job(task):
            async with app.through_gateway(task) as remote:
                await keep_paying(task, remote)

        async def stopped(handoff, job):
            await app.unless_refused(_STOPPED, app.work(await app.offer(handoff), job))
            await app.call(handoff.wait, "revoked")

        async def child():
            await stopped(await children.get(), childs_job)

        async def revoke():
            handoff = await app.call(self.ana.get, top.id)
            tasks = [await paying_tasks.get() for _ in range(2)]
            await asyncio.sleep(self.rng.random())
            await app.command(handoff.revoke, "Stop")
            app.observed.revoked[top.id] = time.monotonic()
            await together(*map(pay_late, tasks))

        async def pay_late(task):
            with task.applied():
                await app.pay(task, 5, None, _STOPPED)

        await together(stopped(top, tops_job), child(), revoke())

    async def conversation(self):
        """A transfer pauses twice for the user, gets the relayed messages, and hands back."""
        app, said = self.app, []

        async def job(task):
            transfer = await app.delegate(task, task.id, "eve", 30, **CONVERSATION)
            offer = await app.offer(transfer)

            async def turn(its_task):
                assert await app.call(offer.messages) == said
                await app.pay(its_task, 10)

            for message in ("A window seat, please", "And a meal"):
                await app.work(offer, turn, pause=True)
                said.append(await app.command(transfer.relay, message))
                await app.call(offer.refresh)
            assert not await app.pay(task, 10, None, ("transferred",))
            await app.work(offer, turn)
            await app.call(transfer.result)

        await app.carry_out(await self._top(100, depth=1), job)

    async def batch_approval(self):
        """An approver denies one of three handoffs, approves two at once, and then their calls."""
        app, work = self.app, self.app.new_key()
        denied, *others = await together(*(self._top(120, work=work) for _ in range(3)))
        await self._review(lambda review: review.deny("Not today"), ids=[denied.id])
        await self._review(lambda review: review.approve(), work=work)
        await app.call(denied.wait, "denied")

        async def approve_payments():
            while len((await app.call(self.omar.review, work=work)).items) < len(others):  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
            while not all(each.status.is_final for each in others):  # a failed call asks again
                await self._review(lambda review: review.approve(), work=work)
                await asyncio.sleep(_POLL)

        working = (app.carry_out(each, lambda task: app.pay(task, 60)) for each in others)
        await together(approve_payments(), *working)

    async def terminated_workflow(self):
        """An operator terminates a workflow, so that only the reconciler can end its handoff."""
        app, handoff = self.app, None
        while handoff is None:
            handoff = await app.unless_refused(("deadline_passed",), self._top(1, deadline="15s"))
        with suppress(RPCError):  # Temporal may be down
            workflow = self.temporal.get_workflow_handle(handoff.id)
            await workflow.terminate(rpc_timeout=timedelta(seconds=5))
            app.counts["terminated workflows"] += 1

    async def _top(self, budget, **terms):
        return await self.app.delegate(self.triage, self.grant, "reviewer", budget, **terms)

    async def _review(self, decide, **selection):
        """Decide on all that waits. If an outcome is unknown, review again what still does."""
        app, is_repeat = self.app, False
        while (review := await app.call(self.omar.review, **selection)).items:
            began = time.monotonic()
            decided = await decide(review)
            app.counts["decided in reviews"] += len(decided.applied)
            if not is_repeat:  # or an earlier vote may have applied meanwhile
                assert not decided.dropped, decided.dropped
            if not decided.unknown:
                return
            for error in decided.unknown.values():
                app.gave_up(error, began, "reviewed again")
            is_repeat = True
