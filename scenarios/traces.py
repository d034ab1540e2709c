"""Run one lab scenario and record its trace."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ..client import Handoff, HandoffError, Refused, Task, Unfinished
from ..core.authority.refusals import Refusal
from ..core.base.model import Frozen
from ..core.views.replies import Status
from ..core.views.work import WorkRecord
from .participants import Participants
from .review import GOAL, LOCKFILE

Behaviour = Literal["acceptance", "rejection", "containment", "bounded retry", "escalation"]

_TIMEOUT = 90  # seconds


def read_authority(depth: int = 0, resources: str = LOCKFILE) -> dict[str, Any]:
    allow = {"capabilities": "repo.read", "resources": resources}
    return {"allow": allow, "expires": f"{10 + depth}m", "depth": depth}


class Check(Frozen):
    shows: Behaviour
    claim: str
    expected: Any
    got: Any


class Snapshot(Frozen):
    """A snapshot of a handoff, to tell whether it has changed."""

    handoff: str
    state: str
    version: int
    events: int
    state_hash: str

    @classmethod
    def taken(cls, status: Status) -> Self:
        return cls.of(status.model_dump(include=set(cls.model_fields)) | {"handoff": status.id})


class Trace(Frozen):
    scenario: str
    story: str
    passed: bool
    error: str | None
    """The error that stopped the scenario, if any."""
    checks: tuple[Check, ...]
    refusals: tuple[Refusal, ...]
    readings: tuple[tuple[Snapshot, Snapshot], ...]
    """Two snapshots of each handoff: when it was created, and at the end."""
    record: WorkRecord | None


@dataclass
class Run:
    """One run of a scenario: its work id, its checks and the refusals that it received."""

    participants: Participants
    work: str
    checks: list[Check] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    created: list[Snapshot] = field(default_factory=list)

    def check(self, shows: Behaviour, claim: str, got: object, expected: object = True) -> None:
        self.checks.append(Check(shows=shows, claim=claim, expected=expected, got=got))

    async def create(self, by: Task | None = None, **terms: Any) -> Handoff:
        usual: dict[str, Any] = {
            "to": "reviewer",
            "goal": GOAL,
            "authority": read_authority(),
            "work": self.work,
            "parent": None if by else self.participants.grant,
        }
        handoff = await (by or self.participants.triage).delegate(**(usual | terms))
        self.created.append(Snapshot.taken(handoff.status))
        return handoff

    async def offered(self, handoff: Handoff) -> Handoff:
        """Get the handoff approved, and return it as its receiver sees it."""
        await self.participants.approve(handoff)
        receiver = getattr(self.participants, handoff.packet.receiver)
        offer: Handoff = await receiver.get(handoff.id)
        return offer

    async def refusal_of(self, attempt: Awaitable[object]) -> str | None:
        try:
            await attempt
        except Refused as error:
            self.refusals.append(error.refusal)
            return error.code
        return None

    async def rejection_of(self, offer: Handoff, **expect: Any) -> str | None:
        """Take the offer and do the work. If the receiver rejects it, return the cause."""
        try:
            async with offer.take(expect=expect) as task:
                await task.require("repo.read", resources=[LOCKFILE])
                await task.complete({"vulnerable": 2})
        except Unfinished as sent_back:
            return sent_back.status.last.cause or sent_back.status.state
        return None


Scenario = Callable[[Run], Awaitable[None]]


async def run_scenario(scenario: Scenario, participants: Participants) -> Trace:
    name = scenario.__name__
    run, record, error = Run(participants, f"lab-{name}-{secrets.token_hex(3)}"), None, None
    readings = []
    try:
        async with asyncio.timeout(_TIMEOUT):
            await scenario(run)
        record = await participants.principal.work(run.work)
        for before in run.created:
            after = await participants.principal.get(before.handoff)
            readings.append((before, Snapshot.taken(after.status)))
    except (HandoffError, TimeoutError) as stopped:
        error = f"{type(stopped).__name__}: {stopped}"
    return Trace(
        scenario=name,
        story=scenario.__doc__ or "",
        passed=error is None and all(each.got == each.expected for each in run.checks),
        error=error,
        checks=run.checks,
        refusals=run.refusals,
        readings=readings,
        record=record,
    )
