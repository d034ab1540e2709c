"""What the clients do during `make chaos`, and the outcomes that they receive."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

import httpx2
from temporalio.service import RPCError

from handoff_workbench.core.protocol.batch import Request
from handoff_workbench.core.protocol.outcomes import Outcome
from handoff_workbench.ledger import LedgerError
from handoff_workbench.scenarios.attempts import tampered

from ..tenant import batch_of, paying

BUDGET, CHILDS_BUDGET, PAYMENT = 100, 30, 20  # so that some payments must be refused


class Stopped(Exception):
    """A step was refused, since the handoff was revoked meanwhile."""


class Clients:
    def __init__(self, cluster, grant, rng):
        self.cluster, self.tenant, self.grant, self.rng = cluster, cluster.tenant, grant, rng
        self.received = defaultdict(list)
        """By the command's digest: each outcome that any copy of it got."""
        self.hostile = set()
        self.budgets, self.parents, self.paid = {}, {}, defaultdict(int)
        self.sent = []

    async def tree(self, children, revoked):
        """A handoff and its children, which all pay at once."""
        top = await self.started(self.grant, "reviewer", paying(BUDGET, 1, "2h"), BUDGET)
        terms = (paying(CHILDS_BUDGET, 0, "1h"), CHILDS_BUDGET)
        below = await asyncio.gather(*(self.started(top, "eve", *terms) for _ in range(children)))
        await asyncio.gather(
            *(self.pay(link) for link in (top, *below) for _ in range(6 if link is top else 2)),
            *map(self.finish, below if revoked else ()),
            *[self.send(self.tenant.sign_revoke("ana", top))] if revoked else [],
        )
        if not revoked:
            await asyncio.gather(*map(self.finish, below))
            await self.finish(top)

    async def abandoned(self):
        """Create a handoff and terminate its workflow, so that only the reconciler can end it."""
        terms = {"parent": self.grant, "authority": paying(1), "deadline": "20s"}
        while (made := await self.send(self.tenant.sign_create(**terms))).refusal:
            assert made.refusal.code == "deadline_passed", made.refusal
        self.budgets[made.subject] = 1
        with suppress(RPCError):
            workflow = self.cluster.temporal.get_workflow_handle(made.subject)
            await workflow.terminate(rpc_timeout=timedelta(seconds=5))

    async def started(self, parent, receiver, authority, budget):
        tenant, sender = self.tenant, parent.delegation.holder
        terms = {"parent": parent, "receiver": receiver, "authority": authority}
        handoff = await self.step(tenant.sign_create(sender, **terms))
        self.budgets[handoff.id], self.parents[handoff.id] = budget, parent.id
        if handoff.state == "created":
            handoff = await self.step(tenant.sign("omar", "approve", handoff))
        steps = enumerate(("claim", "accept", "start"), handoff.version)
        taking = [tenant.sign(receiver, verb, handoff, version=n) for n, verb in steps]
        await self.attack(handoff, parent)
        return await self.step(*taking)

    async def attack(self, handoff, parent):
        tenant, receiver = self.tenant, handoff.packet.receiver
        command = self.rng.choice(
            [
                lambda: tenant.sign("pia", "claim", handoff),
                lambda: tenant.sign(receiver, "claim", handoff, version=1),
                lambda: tampered(tenant.sign(receiver, "claim", handoff)),
                lambda: tenant.sign_create(
                    parent.delegation.holder, parent=parent, receiver="eve", authority=paying(10**7)
                ),
            ]
        )()
        self.hostile.add(batch_of(command).submissions[0].digest)
        if self.rng.random() < 0.3:  # past the API, and so past its dry run
            with suppress(RPCError):
                workflow, batch = (
                    self.cluster.temporal.get_workflow_handle(handoff.id),
                    batch_of(command),
                )
                await workflow.signal(
                    batch.verbs, batch.request.plain(), rpc_timeout=timedelta(seconds=5)
                )
        await self.send(command)

    async def pay(self, link):
        payment = {"amount": f"{PAYMENT} USD", "recipients": ["bo@acme.example"], "timeout": 3000}
        if (reserved := await self.send(self.tenant.sign_reserve(link, **payment))).refusal:
            return
        self.paid[link.id] += PAYMENT  # the tool runs, on the strength of that answer
        action = await self.look_at(reserved.subject)
        await self.send(self.tenant.sign_for_action(link.delegation.holder, "settle", action))

    async def finish(self, handoff):
        with suppress(Stopped):
            for by, verb in ((handoff.receiver, "complete"), (handoff.packet.sender, "verify")):
                handoff = await self.step(self.tenant.sign(by, verb, handoff))

    async def step(self, *commands):
        if (outcome := await self.send(*commands)).refusal:
            raise Stopped(outcome.refusal)
        return await self.look_at(outcome.subject)

    async def look_at(self, name):
        while True:
            with suppress(LedgerError):
                return await self.tenant.get(name)
            await asyncio.sleep(0.3)

    async def send(self, *commands):
        """Send a request; sometimes twice at once, or along with an old one."""
        body, roll = Request(commands=commands).text(), self.rng.random()
        self.sent.append(body)
        more = [body] if roll < 0.2 else [self.rng.choice(self.sent)] if roll < 0.3 else []
        return (await asyncio.gather(*map(self._until_decided, [body, *more])))[0]

    async def _until_decided(self, body):
        while True:
            url = f"{self.rng.choice(self.cluster.urls)}/v1/commands"
            with suppress(httpx2.TransportError):
                answer = await self.cluster.http.post(url, content=body)
                if answer.status_code not in (202, 429, 503):
                    assert answer.status_code < 500, answer.text
                    outcomes = [Outcome.of(each) for each in answer.json()["outcomes"]]
                    for each in outcomes:
                        self.received[each.command].append(each)
                    return outcomes[-1]
            await asyncio.sleep(0.5)
