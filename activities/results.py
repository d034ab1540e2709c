"""What an activity tells its workflow. Temporal's history keeps it, so it has no attachment."""

from typing import Self

from ..core.authority.refusals import is_forgery
from ..core.base.model import Reply
from ..core.base.times import Instant
from ..core.crypto.envelope import Envelope
from ..core.rules.decide import Decision
from ..core.state.handoff import Handoff
from ..core.state.lifecycle import State
from ..core.state.timeouts import Timer, next_timer
from ..ledger.write.commit import Committed

_SHOWN = 500  # characters


class Snapshot(Reply):
    """What a workflow holds of its handoff. No rule runs on it, so any release can replay it."""

    state: State
    digest: str
    version: int
    timer: Timer | None = None
    receipt: Envelope | None = None
    # The rest is only shown.
    tenant: str
    work: str
    owner: str
    sender: str
    receiver: str
    principal: str
    goal: str
    last: str
    wait: str | None = None
    due: Instant | None = None


class Result(Reply):
    outcome: str | None = None
    """Such as "approve by ana: offered". None if nothing was decided."""
    ignored: bool = False
    """The signal was no request for this handoff, so the ledger was not asked."""
    changed: bool = False
    handoff: Snapshot | None = None

    @classmethod
    def after(cls, committed: Committed) -> Self:
        handoff, decisions = committed.handoff, committed.decisions
        facts = ", ".join(event.fact.type for event in committed.events)
        return cls(
            outcome=_outcome(decisions) if decisions else facts or None,
            changed=bool(committed.events),
            handoff=_snapshot(handoff, committed) if handoff else None,
        )


def _snapshot(handoff: Handoff, committed: Committed) -> Snapshot:
    packet = handoff.packet
    return Snapshot(
        state=handoff.state,
        digest=handoff.digest,
        version=handoff.version,
        timer=next_timer(handoff, committed.heartbeat),
        receipt=committed.receipt,
        tenant=handoff.tenant,
        work=packet.work,
        owner=handoff.owner,
        sender=packet.sender,
        receiver=handoff.receiver,
        principal=handoff.principal,
        goal=packet.goal[: _SHOWN + 1],
        last=str(handoff.last)[: _SHOWN + 1],
        wait=handoff.wait,
        due=handoff.next_by,
    )


def _outcome(decisions: tuple[Decision, ...]) -> str:
    first, outcomes = decisions[0], [each.outcome for each in decisions]
    verbs = "+".join(dict.fromkeys(each.verb for each in outcomes))
    refusal = next((each.refusal for each in outcomes if each.refusal), None)
    who = f"{'claiming to be' if is_forgery(refusal) else 'by'} {first.submission.command.signer}"
    ending = f"refused, {refusal.code}" if refusal else str(outcomes[-1].state)
    if first.events and first.events[0].fact.type == "failed_inspection":
        ending = "failed its inspection"
    return f"{verbs} {who}: {ending}" + " (a repeat)" * outcomes[-1].repeat
