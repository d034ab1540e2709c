"""The state of one handoff, and `evolve`, the only thing that changes it."""

from datetime import timedelta

from .events import Completed, Created, Event, Moved, Revised
from .lifecycle import FINAL, MOVES, NEXT_VERB, OWNERS, Part, State
from .model import Digest, HandoffId, Name, Positive, Reply, Text, digest_of
from .packet import Packet
from .text import quoted
from .times import Instant, spoken


class Approval(Reply):
    approver: Name
    command: Digest
    at: Instant


class Deed(Reply):
    """Who last decided something about a handoff, and what."""

    type: str
    actor: Name | None
    reason: Text | None
    at: Instant

    def __str__(self) -> str:
        what = "requested changes" if self.type == State.CHANGES_REQUESTED else f"{self.type} it"
        who = f"{self.actor} {what}" if self.actor else f"it {self.type}"
        why = f", saying {quoted(self.reason, 500)}" if self.reason else ""
        return f"{who} at {spoken(self.at)}{why}"


class Handoff(Reply):
    tenant: Name
    id: HandoffId
    state: State
    version: Positive
    owner: Name
    principal: Name
    packet: Packet
    digest: Digest
    policy: Digest
    hold: bool
    revisions: int
    approvals: tuple[Approval, ...]
    claim: Digest | None
    """The command by which the receiver claimed this packet."""
    output: Digest | None
    evidence: tuple[Digest, ...]
    due: Instant | None
    """When the present wait ends in expiry. Every open handoff has one."""
    last: Deed
    created_at: Instant
    updated_at: Instant
    events: Positive
    head: Digest
    """The hash of the last event."""

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def cast(self) -> dict[Part, str]:
        """The parties. Approvers are not among them: the policy names those."""
        packet = self.packet
        return {
            Part.SENDER: packet.sender,
            Part.RECEIVER: packet.receiver,
            Part.PRINCIPAL: self.principal,
            Part.VERIFIER: packet.verifier or packet.sender,
        }

    @property
    def awaited(self) -> str | None:
        """The party whose turn it is. None if it is an approver's, or nobody's."""
        return None if self.is_final else self.cast.get(MOVES[NEXT_VERB[self.state]].by[0])

    @property
    def wait(self) -> str | None:
        """What an open handoff waits for, such as "reviewer to claim"."""
        if self.is_final:
            return None
        return f"{self.awaited or 'an approver'} to {NEXT_VERB[self.state]}"

    @property
    def outlook(self) -> str:
        return f"It waits for {self.wait}." if self.wait else "It has ended."


def evolve(handoff: Handoff | None, event: Event) -> Handoff:
    """The state after `event`. It judges nothing: `decide` has done that."""
    fact = event.fact
    reason = fact.reason if isinstance(fact, Moved) else None
    deed = Deed(type=fact.type, actor=event.actor, reason=reason, at=event.at)
    after = _begin(event, deed) if handoff is None else _apply(handoff, event)
    automatic_offer = after.state is State.OFFERED and event.actor is None
    return after.but(
        version=event.version,
        owner=after.cast[OWNERS.get(after.state, Part.SENDER)],
        due=None if after.is_final else after.due,
        last=after.last if automatic_offer else deed,
        updated_at=event.at,
        events=event.number,
        head=event.hash,
    )


def _begin(event: Event, deed: Deed) -> Handoff:
    fact = event.fact
    if not isinstance(fact, Created):
        raise ValueError(f"a handoff does not begin with {fact.type}")
    return Handoff(
        tenant=event.tenant,
        id=event.subject,
        owner=fact.packet.sender,
        principal=fact.principal,
        hold=fact.hold,
        revisions=0,
        output=None,
        evidence=(),
        last=deed,
        created_at=event.at,
        updated_at=event.at,
        version=event.version,
        events=event.number,
        head=event.hash,
        **_awaiting_approval(fact),
    )


def _apply(handoff: Handoff, event: Event) -> Handoff:
    match event.fact:
        case Revised() as fact:
            return handoff.but(revisions=handoff.revisions + 1, **_awaiting_approval(fact))
        case Completed(output=output, evidence=evidence):
            due = event.at + timedelta(seconds=handoff.packet.verify_within)
            return handoff.but(state=State.COMPLETED, output=output, evidence=evidence, due=due)
        case Moved(type="approved"):
            approval = Approval(approver=event.actor, command=event.command, at=event.at)
            return handoff.but(state=State.APPROVED, approvals=(*handoff.approvals, approval))
        case Moved(type="claimed"):
            return handoff.but(state=State.CLAIMED, claim=event.command)
        case Moved(type=state):
            return handoff.but(state=State(state))
    raise ValueError(f"{event.fact.type} does not happen to an existing handoff")


def _awaiting_approval(fact: Created | Revised) -> dict[str, object]:
    """All that a new packet sets, and all that it voids."""
    return {
        "state": State.CREATED,
        "packet": fact.packet,
        "digest": digest_of(fact.packet),
        "policy": fact.policy,
        "due": fact.packet.due,
        "approvals": (),
        "claim": None,
    }
