"""A dependency-security review, from the grants to the receipt."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from ..client import Authority, Client, Handoff
from ..client.home import Home

Narrator = Callable[[str], None]

APPROVER = "scripted-approver"
GOAL = "Review the lockfile for known vulnerabilities"
LOCKFILE = "repo://acme/shop/poetry.lock"

PRINCIPALS = Authority.parse("""
allow:
  - {capabilities: [repo.*], resources: ["repo://acme/**"]}
  - {capabilities: [advisories.query], max_amount: 20.00 USD}
budget: {money: 500.00 USD}
expires: 1d
depth: 5
""")
SENDERS = Authority.parse("""
allow:
  - {capabilities: [repo.read, repo.comment], resources: ["repo://acme/shop/**"]}
  - {capabilities: [advisories.query], max_amount: 5.00 USD}
budget: {money: 35.00 USD}
expires: 8h
depth: 4
""")
RECEIVERS: dict[str, Any] = {
    "allow": [
        {"capabilities": ["repo.read"], "resources": [LOCKFILE]},
        {"capabilities": ["advisories.query"], "max_amount": "0.50 USD"},
    ],
    "budget": {"money": "5.00 USD"},
    "expires": "1h",
}

_PACKAGES = {"acme-templates": "2.1.0", "acme-http": "1.4.2", "acme-yaml": "6.0.0"}
_ADVISORIES = {
    ("acme-templates", "2.1.0"): "SYNTHETIC-1: template injection",
    ("acme-http", "1.4.2"): "SYNTHETIC-2: header smuggling",
    ("acme-yaml", "5.3.0"): "SYNTHETIC-3: unsafe load",
}


@dataclass(frozen=True)
class Cast:
    home: Home
    principal: Client
    approver: Client
    triage: Client
    reviewer: Client
    specialist: Client
    outsider: Client

    async def delegate(self, key: str) -> Handoff:
        return await self.triage.delegate(
            to="reviewer", goal=GOAL, authority=RECEIVERS, context={"packages": _PACKAGES}, key=key
        )

    async def approve(self, handoff: Handoff) -> None:
        seen = await self.approver.get(handoff.id)
        await seen.check()
        await seen.approve()


@asynccontextmanager
async def assembled(home: Home) -> AsyncIterator[Cast]:
    """Enrol the cast, each with its own key, and grant from admin to principal to agent."""
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(Client(home=home.path))

        async def join(name: str, *roles: str, agent: bool = False) -> Client:
            await admin.enrol(name, home.ensure_key(name).public, agent=agent, roles=roles)
            return await stack.enter_async_context(Client(name, home=home.path))

        principal = await join("scripted-principal")
        cast = Cast(
            home=home,
            principal=principal,
            approver=await join(APPROVER, "approver"),
            triage=await join("triage", agent=True),
            reviewer=await join("reviewer", agent=True),
            specialist=await join("specialist", agent=True),
            outsider=await join("outsider", agent=True),
        )
        await admin.grant(principal.name, PRINCIPALS, root=True)
        await principal.grant("triage", SENDERS)
        yield cast


async def review(cast: Cast, say: Narrator) -> Handoff:
    handoff = await cast.delegate("review-pr-431")
    say(f"triage asks reviewer to: {GOAL}")
    say(f"  it may read {LOCKFILE} and spend 5.00 USD, for one hour")
    await cast.approve(handoff)
    say(f"{APPROVER} (a script, not a person) approves the digest {handoff.status.digest[:19]}…")
    _, result = await asyncio.gather(_receive(cast.reviewer, say), handoff.result())
    say(f"triage verifies the result: {result.output['vulnerable']} vulnerable packages")
    return handoff


async def _receive(reviewer: Client, say: Narrator) -> None:
    offer = await anext(reviewer.offers())
    async with offer.take() as task:
        say("reviewer claims, checks the chain against the trust file, accepts and starts")
        await task.require("repo.read", resources=[LOCKFILE])
        await task.require("advisories.query", amount="0.25 USD")
        found = [
            _ADVISORIES[each] for each in task.context["packages"].items() if each in _ADVISORIES
        ]
        await task.complete({"vulnerable": len(found)}, evidence=found)
        say("reviewer completes, with its evidence")
