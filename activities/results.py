"""What an activity returns to its workflow. History stores it, so it has no attachments."""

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

_MAX_SHOWN = 500  # characters


class Snapshot(Reply):
    """A workflow's view of its handoff. No rule runs on it, so any release can replay it."""

    state: State
    digest: str
    version: int
    timer: Timer | None = None
    receipt: Envelope | None = None
    # The remaining fields are only for display.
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
    """A summary such as "approve by ana: offered", or None if nothing was decided."""
    ignored: bool = False
    """True if the signal was not a request for this handoff, so the ledger was not consulted."""
    changed: bool = False
    handoff: Snapshot | None = None

    @classmethod
    def after(cls, committed: Committed) -> Self:
        handoff, decisions = committed.handoff, committed.decisions
        types = ", ".join(event.fact.type for event in committed.events)
        return cls(
            outcome=_outcome(decisions) if decisions else types or None,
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
        goal=packet.goal[: _MAX_SHOWN + 1],
        last=str(handoff.last)[: _MAX_SHOWN + 1],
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
