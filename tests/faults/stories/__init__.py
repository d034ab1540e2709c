"""What the clients do during `make chaos`, and the check of what came of it.

- `ordinary` and `hostile` have the stories. They act through `application`.
- `bank` is the side effect with its own record, and `tools` guards it.
- `accounting` compares the ledger with that record.
"""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain, count

from handoff_workbench.client import Client, HandoffError
from handoff_workbench.client._local.acknowledgements import read_acknowledgements
from handoff_workbench.client._local.files import write_file
from handoff_workbench.client._local.home import Home
from handoff_workbench.client._local.key_files import write_key
from handoff_workbench.core.evidence.acknowledgement import open_acknowledgement

from .accounting import Acknowledged, Budget, offenders, read_ledger
from .application import Application, order_of
from .bank import Bank
from .hostile import HostileStories
from .ordinary import POLICY, OrdinaryStories
from .tools import GATEWAY, gateway

# For each story: how many handoffs it creates, and how often it comes after the first round.
STORIES = {
    "shared_grant": (2, 2),
    "repeated_calls": (1, 1),
    "terminated_workflow": (1, 1),
    "tree": (3, 3),
    "revocation": (2, 2),
    "conversation": (2, 2),
    "batch_approval": (3, 2),
    "hostile_commands": (1, 2),
    "withdrawn_offers": (5, 8),
    "single_payment": (1, 12),
}
_FUNDS = 10**7  # USD; the tight budgets are further down
_SHOWN = 20  # offenders of each kind
_SETTLING_SECONDS = 30


@asynccontextmanager
async def stories(running, rng):
    """Set up the tenant, its clients and the gateway, and yield the `Stories`."""
    tenant, home = running.tenant, Home(running.folder / "stories")
    tenant.signers[GATEWAY] = signer = tenant.new_signer(GATEWAY)
    await tenant.register(tenant.enrolment("admin", signer, roles=["tool-server"]))
    await tenant.set_policy(**POLICY)
    grant = await tenant.funded(_FUNDS)
    write_file(home.trust_file, tenant.trust.text())
    for name, signer in tenant.signers.items():
        write_key(home.key_file(name), name, signer.key)

    async with AsyncExitStack() as stack:
        bank = Bank(running.folder / "effects.jsonl")
        settings = {"HANDOFF_URL": running.url, "HANDOFF_HOME": str(home.path)}
        url = await stack.enter_async_context(gateway(running.folder, bank, **settings))
        clients = {
            name: await stack.enter_async_context(Client(name, url=running.url, home=home.path))
            for name in tenant.signers
        }
        app, root = Application(clients, bank, url), grant.terms.parent.id
        app.observed.budgets |= {root: Budget(2 * _FUNDS, None), grant.id: Budget(_FUNDS, root)}
        async with asyncio.TaskGroup() as group:
            listening = [group.create_task(app.listen(name)) for name in ("reviewer", "eve")]
            yield Stories(running, home, app, grant, rng)
            for each in listening:
                each.cancel()


class Stories:
    def __init__(self, running, home, app, grant, rng):
        self.running, self.home, self.app = running, home, app
        self.handoffs, self._begun = 0, Counter()
        self._ordinary = OrdinaryStories(app, grant.id, running.temporal, rng)
        self._hostile = HostileStories(app, running.tenant, grant, running.temporal, rng)
        weights = [weight for _, weight in STORIES.values()]
        self._names = chain(STORIES, (rng.choices([*STORIES], weights)[0] for _ in count()))

    def next_story(self):
        name = next(self._names)
        self.handoffs += STORIES[name][0]
        self._begun[name] += 1
        return (getattr(self._ordinary, name, None) or getattr(self._hostile, name))()

    async def account(self):
        app, running = self.app, self.running
        await self._settle_what_is_unknown()
        app.observed.acknowledged.update(self._kept_acknowledgements())
        stored = await asyncio.to_thread(read_ledger, running.database, running.tenant.name)
        effects = app.bank.effects()
        found = offenders(effects, app.observed, stored)
        found["lost"] += await self._audit()
        return {
            "handoffs": len(stored.handoffs),
            "handoffs_that_paid": len({each.link for each in effects}),
            **{harm: len(cases) for harm, cases in found.items()},
            "offenders": {harm: cases[:_SHOWN] for harm, cases in found.items() if cases},
            "stories": self._begun,
            "endings": Counter(stored.handoffs.values()),
            "effects": len(effects),
            "actions": Counter(each.state for each in stored.actions),
            "events": len(stored.events),
            "acknowledgements": len(app.observed.acknowledged),
            "refusals": app.refusals,
            "recoveries": app.recoveries,
            "exercised": app.counts,
        }

    async def _settle_what_is_unknown(self):
        """Settle the calls that were cut off. What a guard should have reported stays, as stuck."""
        app = self.app

        async def unsettled():
            return [it async for it in app.clients["ana"].actions(state=("reserved", "unknown"))]

        for _ in range(_SETTLING_SECONDS):
            if not (actions := await app.call(unsettled)):
                break
            for each in actions:
                if each.state == "unknown" and order_of(each) not in app.observed.paid_orders:
                    await app.settle(each.id)
            await asyncio.sleep(1)

    def _acknowledgement_files(self):
        """Return the files in which the clients and the gateway keep what the service signed."""
        files = sorted((self.home.path / "acknowledgements").glob("*.jsonl"))
        assert files, "the clients kept no acknowledgements; unset HANDOFF_ACKNOWLEDGEMENTS"
        return files

    def _kept_acknowledgements(self):
        trust = self.running.tenant.trust
        for envelope in read_acknowledgements(*self._acknowledgement_files()):
            kept = open_acknowledgement(envelope, trust.tenant, [trust.service])
            yield from (
                Acknowledged(kept.signer, it.key, it.command, it.head) for it in kept.commands
            )

    async def _audit(self):
        """Replay the whole log as an auditor, which the invariants skip for a large ledger."""
        audit, files = self.app.clients["audrey"].audit, self._acknowledgement_files()
        try:
            await self.app.call(audit, acknowledgements=files, replay=True)
        except HandoffError as error:
            return [f"the audit fails: {error}"]
        return []
