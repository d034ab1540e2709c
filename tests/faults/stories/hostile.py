"""A story of signed commands that are duplicated and replayed, among some that must be refused."""

from contextlib import suppress
from datetime import timedelta

from temporalio.service import RPCError

from handoff_workbench.client import Refused
from handoff_workbench.client.client import session_of
from handoff_workbench.scenarios.attempts import tampered

from ...tenant import batch_of, paying
from .accounting import Acknowledged, Budget
from .application import together
from .bank import Effect


class HostileStories:
    def __init__(self, app, tenant, grant, temporal, rng):
        self.app, self.tenant, self.grant = app, tenant, grant
        self.temporal, self.rng, self._sent = temporal, rng, []

    async def hostile_commands(self):
        tenant, app = self.tenant, self.app
        terms = {"parent": self.grant, "receiver": "eve", "authority": paying(30)}
        handoff = await self._step(tenant.sign_create(**terms))
        app.observed.budgets[handoff.id] = Budget(30, self.grant.id)
        await together(*(self._attack(handoff, each) for each in self._attacks(handoff)))
        steps = enumerate(("claim", "accept", "start"), handoff.version)
        handoff = await self._step(*(tenant.sign("eve", it, handoff, version=n) for n, it in steps))
        await together(*(self._pay(handoff) for _ in range(2)))
        for by, verb in (("eve", "complete"), ("triage", "verify")):
            handoff = await self._step(tenant.sign(by, verb, handoff))

    def _attacks(self, handoff):
        tenant = self.tenant
        return [
            tenant.sign("pia", "claim", handoff),
            tenant.sign("eve", "claim", handoff, version=1),
            tampered(tenant.sign("eve", "claim", handoff)),
            tenant.sign_create(parent=self.grant, receiver="eve", authority=paying(10**9)),
        ]

    async def _attack(self, handoff, command):
        batch = batch_of(command)
        self.app.observed.refused_commands.add(batch.submissions[0].digest)
        if self.rng.random() < 0.3:  # past the API, and so past its dry run
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(handoff.id).signal(
                    batch.verbs, batch.request.plain(), rpc_timeout=timedelta(seconds=5)
                )
        assert isinstance(await self._send(command), Refused), f"{batch.verbs} was accepted"
        self.app.counts["hostile commands"] += 1

    async def _pay(self, handoff):
        app, order = self.app, self.app.new_order()
        payment = {"amount": "20 USD", "recipients": [f"{order}@acme.example"]}
        answer = await self._send(self.tenant.sign_reserve(handoff, **payment))
        if isinstance(answer, Refused):
            assert answer.code == "exceeds_budget", answer
            app.observed.refused_orders.add(order)
            return
        app.bank.record(Effect(order, handoff.id, 20))  # on the strength of that answer
        action = await app.call(app.clients["eve"].action, answer.subject)
        settled = await self._send(self.tenant.sign_for_action("eve", "settle", action.status))
        assert not isinstance(settled, Refused), settled

    async def _step(self, *commands):
        if isinstance(answer := await self._send(*commands), Refused):
            raise answer
        return (await self.app.call(self.app.clients["triage"].get, answer.subject)).status

    async def _send(self, *commands):
        """Send a request; often twice at once, or along with an old one."""
        self._sent.append(commands)
        more = self.rng.choice([[], [commands], [self.rng.choice(self._sent)]])
        self.app.counts["duplicated or replayed requests"] += len(more)
        return (await together(*map(self._send_once, [commands, *more])))[0]

    async def _send_once(self, commands):
        """Return the last outcome, or the refusal."""
        batch, observed = batch_of(*commands), self.app.observed
        connection = session_of(self.app.clients[batch.first.signer]).connection
        try:
            outcomes = await self.app.call(connection.send, *commands)
        except Refused as error:
            observed.refused_commands.add(batch.submissions[-1].digest)
            return error
        for command, it in zip(batch.commands, outcomes, strict=True):
            observed.acknowledged.add(
                Acknowledged(command.signer, command.key, it.command, it.head)
            )
        return outcomes[-1]
