"""Seeded walks over trees. The fixture's checker then holds the record to invariants 3 and 6."""

import asyncio
import random
from collections import Counter
from datetime import timedelta

import pytest

from ..tenant import paying

AGENTS = ["triage", "reviewer", "eve"]


class Walk:
    def __init__(self, tenant, dice, root):
        self.tenant, self.dice, self.seen = tenant, dice, Counter()
        self.links, self.actions, self.deepest = [root], [], 0

    async def step(self):
        """Act on a possibly stale view, so that many commands go to links that have ended."""
        link = await self.tenant.get(self.dice.choice(self.links[-8:] + self.links[:1]).id)
        moves = [self.delegate, self.grant, self.act, self.settle, self.end, self.catch_up]
        (move,) = self.dice.choices(moves, [10, 1, 8, 5, 3, 1])
        await move(link)

    async def send(self, *commands):
        outcomes = await self.tenant.send(*commands)
        self.seen.update(each.refusal.code if each.refusal else each.verb for each in outcomes)
        return None if outcomes[-1].refusal else await self.tenant.get(outcomes[-1].subject)

    def share(self, link):
        held = link.delegation.authority
        money, calls = held.money.minor_units // 100, held.counters["calls"]
        part = self.dice.choice([0.1, 0.2, 0.3, 0.5, 0.9])
        authority = paying(int(money * part), max(held.depth - 1, 0), calls=int(calls * part))
        return authority | {"expires": held.expires}

    async def delegate(self, link):
        tenant, holder = self.tenant, link.delegation.holder
        receiver = self.dice.choice([each for each in AGENTS if each != holder])
        terms = {"parent": link, "receiver": receiver, "authority": self.share(link)}
        child = await self.send(tenant.sign_create(holder, **terms))
        if child and self.dice.random() < 0.2:
            terms |= {"authority": self.share(link), "goal": "Revised"}
            child = await self.send(tenant.sign(holder, "revise", child, terms)) or child
        if child:
            steps = enumerate(("claim", "accept", "start"), child.version)
            await self.send(*(tenant.sign(receiver, v, child, version=n) for n, v in steps))
            self.links.append(child)
            self.deepest = max(self.deepest, len(await tenant.stored("chain", child.id)))

    async def grant(self, link):
        if link.id.startswith("g_"):
            terms = (link.terms.holder, self.dice.choice(AGENTS), self.share(link), link)
            self.links += filter(None, [await self.send(self.tenant.sign_grant(*terms))])

    async def act(self, link):
        most = link.delegation.authority.money.minor_units // 100
        amounts = [
            f"{self.dice.randint(0, most // 15)} USD" for _ in range(self.dice.randint(1, 3))
        ]
        action = await self.send(*(self.tenant.sign_reserve(link, amount=each) for each in amounts))
        self.actions += filter(None, [action])

    async def settle(self, link):
        await self.send(self.tenant.sign_meter(link, cost="0.0137 USD"))
        if self.actions:
            action = self.dice.choice(self.actions[-6:])
            how = [
                {},
                {"used": {"money": "0 USD"}},
                {"outcome": "not_done"},
                {"outcome": "unknown"},
            ]
            await self.send(
                self.tenant.sign_for_action("ana", "settle", action, **self.dice.choice(how))
            )

    async def end(self, link):
        tenant, holding = self.tenant, link.delegation
        if link.id == self.links[0].id:
            return
        ways = [tenant.sign_revoke("ana", link)]
        if link.id.startswith("h_"):
            ways += [tenant.sign(holding.holder, verb, link) for verb in ("complete", "fail")]
            ways += [tenant.sign(holding.giver, verb, link) for verb in ("cancel", "verify")]
        await self.send(self.dice.choice(ways))

    async def catch_up(self, _):
        await self.tenant.run_dispatcher(alone=False)
        links = [await self.tenant.get(link.id) for link in self.links]
        self.links = [link for link in links if link.delegation.live] or self.links


@pytest.mark.on_both_databases
@pytest.mark.parametrize(("seed", "at_once"), [(1, 1), (2, 6)])
async def test_random_trees_never_overspend_and_do_nothing_below_an_ending(tenant, seed, at_once):
    await tenant.set_policy(handoffs={"name": "all", "allow": True})
    root = await tenant.funded(10_000, calls=9_000)
    walk = Walk(tenant, random.Random(seed), root)

    async def wander(steps):
        for _ in range(steps // at_once):
            await walk.step()

    await asyncio.gather(*(wander(150) for _ in range(at_once)))
    ending = tenant.send(tenant.sign_revoke("admin", walk.dice.choice(AGENTS[1:])))
    await asyncio.gather(ending, *(wander(24) for _ in range(at_once)))
    assert {"create", "reserve", "settle"} <= walk.seen.keys()
    if at_once == 1:  # with more, the order of commits decides where the walk goes
        assert min(walk.seen[each] for each in ("create", "reserve", "settle", "revoked")) >= 8
        assert (walk.seen["exceeds_budget"] > 0, walk.deepest >= 5) == (True, True)

    # Once everything has ended and nothing is unsettled, all is either spent or back at the top.
    await tenant.accepted(tenant.sign_revoke("ana", root))
    for days in (0, 1, 9):
        tenant.ahead = timedelta(days=days)
        await tenant.run_dispatcher()
    metered = {"remainder", "excess", "excess_remainder"}
    assert (await tenant.balance(root)).keys() - metered == {"spent", "returned"}
