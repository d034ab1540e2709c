"""A dependency-security review, from the grants to the receipt."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..client import Client, Handoff, Refused, Task, guarded
from .participants import APPROVER, Participants

Narrator = Callable[[str], None]

GOAL = "Review the lockfile for known vulnerabilities"
LOCKFILE = "repo://acme/shop/poetry.lock"

RECEIVER_AUTHORITY: dict[str, Any] = {
    "allow": [
        {"capabilities": ["repo.read"], "resources": [LOCKFILE]},
        {"capabilities": ["advisories.query"], "max_amount": "0.50 USD"},
    ],
    "budget": {"money": "5.00 USD"},
    "expires": "1h",
}

CONTEXT = {"packages": {"acme-templates": "2.1.0", "acme-http": "1.4.2", "acme-yaml": "6.0.0"}}

_ADVISORIES = {
    ("acme-templates", "2.1.0"): "SYNTHETIC-1: template injection",
    ("acme-http", "1.4.2"): "SYNTHETIC-2: header smuggling",
    ("acme-yaml", "5.3.0"): "SYNTHETIC-3: unsafe load",
}


async def ask_for_a_review(
    participants: Participants, key: str, under: str | None = None
) -> Handoff:
    return await participants.triage.delegate(
        to="reviewer",
        goal=GOAL,
        reason="Pull request 431 changes the shop's dependencies",
        authority=RECEIVER_AUTHORITY,
        criteria=["Every pinned package is looked up", "Each finding names its advisory"],
        context={**CONTEXT, "api_key": "synthetic, and withheld"},
        parent=under or participants.grant,
        key=key,
    )


async def review(participants: Participants, say: Narrator) -> Handoff:
    handoff = await ask_for_a_review(participants, "review-pr-431")
    say(f"triage asks reviewer to: {GOAL}")
    say(f"  it may read {LOCKFILE} and spend 5.00 USD, for one hour")
    await participants.approve(handoff)
    say(f"{APPROVER} (a script, not a person) approves the digest {handoff.status.digest[:19]}…")
    _, result = await asyncio.gather(_receive(participants.reviewer, say), handoff.result())
    say(f"triage verifies the result: {result.output['vulnerable']} vulnerable packages")
    return handoff


async def _receive(reviewer: Client, say: Narrator) -> None:
    offer = await anext(reviewer.offers())
    async with offer.take() as task:
        say("reviewer claims, checks the chain against the trust file, accepts and starts")
        await do_the_review(task)
        say("reviewer completes, with its evidence")


async def do_the_review(task: Task) -> None:
    """Do the review. Also try to read a file outside the authority, which is refused."""
    await task.require("repo.read", resources=[LOCKFILE])
    with suppress(Refused):
        await task.require("repo.read", resources=["repo://acme/shop/.env"])
    found = await _advisories(task.context["packages"])
    await task.complete({"vulnerable": len(found)}, evidence=found)


@guarded("advisories.query", amount="0.25 USD", repeatable=True)
async def _advisories(packages: dict[str, str]) -> list[str]:
    return [_ADVISORIES[each] for each in packages.items() if each in _ADVISORIES]
