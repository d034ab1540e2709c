import os
from functools import partial

import pytest

from handoff_workbench.client import Client

from ..tenant import paying
from .apps import State
from .kits import ADAPTERS, Plain
from .scripts import FREE, READS

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

PAY = {"capability": "pay", "recipients": "{to}", "amount": "{dollars} USD"}


def route(sender="triage", to="reviewer", money=50, depth=0, **more):
    return {"from": sender, "to": to, "goal": "Settle it", "authority": paying(money, depth)} | more


class Stage:
    """A tenant whose policy needs no approval, and a team on it."""

    def __init__(self, live, grant, kind, folder):
        self.live, self.grant, self.kind, self.folder = live, grant, kind, folder
        self.options = {"conversation": "ticket-7", "under": grant.id}

    async def set_up_team(self, *routes, hosted=False, behind=(), extra=None, bind=None, **scripts):
        """`extra` makes more tools for every agent, from the kit. `bind` adds bindings."""
        file = {"handoffs": list(routes or [route()]), "tools": {"pay": PAY} | (bind or {})}
        connect = partial(Client, url=self.live.service.url, home=self.live.home.path)
        kit = (ADAPTERS | {"plain": Plain})[self.kind]
        self.kit = kit(scripts, file, str(self.folder), connect)
        self.seen, self.ran = self.kit.seen, self.kit.ran
        self.kit.extra, self.kit.stack = extra, self.live.stack
        more = {"hosted": hosted, "behind": behind} if hosted or behind else {}
        self.team = await self.live.stack.enter_async_context(self.kit.team(**more))

    async def run(self, message="My kettle is broken", **more):
        return await self.team.run(message, **self.options | more)

    async def handoffs(self):
        """Oldest first."""
        return [each async for each in self.live.client("admin").handoffs()][::-1]

    async def outcomes(self):
        """The states of all actions, oldest first."""
        return [each.state async for each in self.live.client("admin").actions()][::-1]

    async def needs_approval(self):
        await self.live.tenant.set_policy()


@pytest.fixture
async def stage(live, kind, tmp_path):
    await live.tenant.set_policy(handoffs=[{"name": "all", "allow": True}])
    return Stage(live, await live.tenant.funded(100), kind, tmp_path)


@pytest.fixture
def streamed():
    return False


@pytest.fixture
def app(stage, streamed):
    def make(*routes, wait=None, prices=FREE, observe=False, **more):
        scripts = {
            name: more.pop(name) for name in ("triage", "reviewer", "eve", "clerk") if name in more
        }
        tools = {"pay": PAY} | {f"ask_{name}": READS for name in ("eve", "clerk")}
        file = {"handoffs": list(routes or [route()]), "tools": tools, "prices": prices}
        service = {"url": stage.live.service.url, "home": stage.live.home.path}
        options = {"wait": wait, "under": stage.grant.id, "observe": observe}
        return State(
            stage.kind, file, str(stage.folder), service, scripts, streamed, options, **more
        )

    return make
