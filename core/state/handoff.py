"""The state of one handoff, and `evolve`, the only thing that changes it."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from ..base.model import Digest, HandoffId, Name, Positive, Reply, digest_of
from ..base.times import Instant
from ..crypto.keys import KeyId
from ..policy import Approval, Need, Ruling, VoidVote, describe_needs
from ..protocol.events import (
    Allowed,
    Claimed,
    Completed,
    Created,
    Event,
    Head,
    Judged,
    Moved,
    Paused,
    Relayed,
    Reminded,
    Resumed,
    Revised,
    SentBack,
    Voted,
)
from ..protocol.packet import Packet
from ..terms.chains import Delegation
from .last_change import Deed, with_vote
from .lifecycle import (
    FINAL,
    LEASED,
    LIVE,
    NEXT_VERB,
    OWNERS,
    TAKEN_OVER,
    TRANSFER_OWNERS,
    TRANSITIONS,
    HandoffRole,
    State,
)

_LONGEST_BACKOFF = timedelta(days=1)
_NO_RESULT: dict[str, Any] = {"output": None, "evidence": (), "notes": None}
_UNCLAIMED = {"claim": None, "claim_key": None, "claimer": None, "leased": False}


class Rounds(Reply):
    """Retry counts since the handoff was created, or since a person last resolved it."""

    lapses: int = 0
    bounces: int = 0
    revisions: int = 0
    reworks: int = 0


class Handoff(Reply):
    tenant: Name
    id: HandoffId
    state: State
    version: Positive
    owner: Name
    principal: Name
    packet: Packet
    digest: Digest
    author_key: KeyId
    """The key that signed this packet."""
    proposed_at: Instant
    facts_at: Instant
    """When its facts were first signed in their current form."""
    ruling: Ruling
    needed: tuple[Need, ...]
    """The approvals that are still missing."""
    hold: bool
    leased: bool
    under: Digest | None
    revisions: int
    rounds: Rounds
    has_run: bool
    approvals: tuple[Approval, ...]
    void_votes: tuple[VoidVote, ...] = ()
    """The votes that stopped counting before the quorum was met."""
    members: tuple[Name, ...]
    """The group members who may claim it: those named in every approval who do not assess it."""
    claimer: Name | None
    claimers: tuple[Name, ...] = ()
    claim: Digest | None
    """The command by which the receiver claimed this packet."""
    claim_key: KeyId | None
    for_user: bool = False
    """Whether it is paused until the user's next message."""
    pauses: int = 0
    messages: tuple[Digest, ...] = ()
    """The digests of the user's later messages, oldest first."""
    output: Digest | None
    evidence: tuple[Digest, ...]
    notes: Digest | None
    feedback: str | None
    """Why its last result was sent back."""
    due: Instant | None
    """When it expires in its current state. Every open handoff has a deadline."""
    step_due: Instant | None
    """When the current step times out, causing a new offer, an escalation or an expiry."""
    remind_at: Instant | None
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
    def receiver(self) -> str:
        """The receiver. For a group, this is the member who holds the claim, if any does."""
        return self.claimer or self.packet.receiver

    @property
    def is_leased(self) -> bool:
        return self.leased and self.state in LEASED

    @property
    def policy(self) -> str:
        """The digest of the policy under which it was evaluated."""
        return self.ruling.policy

    @property
    def tip(self) -> Head:
        return Head(number=self.events, version=self.version, hash=self.head)

    @cached_property
    def delegation(self) -> Delegation:
        packet = self.packet
        keys: dict[str, datetime | None] = {self.author_key: self.proposed_at}
        keys |= {each.key: each.at for each in self.approvals}
        return Delegation.model_construct(
            id=self.id,
            digest=self.digest,
            parent=packet.parent.id,
            giver=packet.sender,
            holder=self.receiver,
            principal=self.principal,
            owner=self.owner,
            state=self.state.value,
            live=self.state in LIVE,
            due=self.due,
            claim=self.claim,
            claimers=self.claimers,
            under=self.under,
            keys=keys | ({self.claim_key: None} if self.claim_key else {}),
            last=str(self.last),
            authority=packet.authority,
            inherited_terms=packet.inherited_terms,
            reason=packet.reason,
            mode=packet.mode,
            until=packet.until,
        )

    @property
    def participants(self) -> dict[HandoffRole, str]:
        """The identity in each role. Approvers are left out, since the policy names them."""
        packet = self.packet
        return {
            HandoffRole.SENDER: packet.sender,
            HandoffRole.RECEIVER: self.receiver,
            HandoffRole.PRINCIPAL: self.principal,
            HandoffRole.VERIFIER: packet.verifier or packet.sender,
            HandoffRole.ARBITER: self.arbiter,
        }

    @property
    def parties(self) -> set[str]:
        return {*self.participants.values(), *self.members}

    def members_after(self, vote: Voted, voter: str) -> tuple[str, ...]:
        named = set(vote.members) & set(self.members) if self.approvals else set(vote.members)
        return tuple(sorted(named - self.packet.assessors - {voter}))

    @property
    def awaited(self) -> str | None:
        """The party whose turn it is. None if it is an approver's, or nobody's."""
        if self.is_final:
            return None
        return self.participants.get(TRANSITIONS[NEXT_VERB[self.state]].by[0])

    @property
    def wait(self) -> str | None:
        """What an open handoff waits for, such as "reviewer to claim"."""
        if self.is_final:
            return None
        if self.for_user:
            return "the user's next message"
        return f"{self.awaited or describe_needs(self.needed)} to {NEXT_VERB[self.state]}"

    @property
    def arbiter(self) -> str:
        return self.packet.arbiter or self.principal

    @property
    def next_by(self) -> datetime | None:
        """When the current wait ends. A lease is ignored, since heartbeats renew it."""
        step_due = None if self.is_leased else self.step_due
        return min(filter(None, (self.due, step_due)), default=None)

    @property
    def notice(self) -> str | None:
        """A message that tells the end user who has their request, once a transfer is accepted."""
        if self.packet.mode != "transfer" or self.state not in TAKEN_OVER:
            return None
        has = self.owner if self.state is State.ESCALATED else self.receiver
        return f"{self.packet.sender} has passed your request on. It is now with {has}."

    @property
    def outlook(self) -> str:
        return f"It waits for {self.wait}." if self.wait else "It has ended."


def evolve(handoff: Handoff | None, event: Event) -> Handoff:
    """Return the state after `event`. Nothing is validated here: `decide` has done that."""
    change = Deed.from_event(event)
    after = _begin(event, change) if handoff is None else _apply(handoff, event)
    owners = TRANSFER_OWNERS if after.packet.mode == "transfer" else OWNERS
    kind = event.fact.type
    is_routine = kind == "relayed" or (event.actor is None and kind in ("offered", "reminded"))
    return after.replace(
        version=event.version,
        owner=after.participants[owners.get(after.state, HandoffRole.SENDER)],
        due=None if after.is_final else after.due,
        for_user=after.for_user and after.state is State.PAUSED,
        last=after.last if is_routine else change,
        **_timers(after, event),
        updated_at=event.at,
        events=event.number,
        head=event.hash,
    )


def _begin(event: Event, change: Deed) -> Handoff:
    payload = event.fact
    if not isinstance(payload, Created):
        raise ValueError(f"a handoff does not begin with {payload.type}")
    return Handoff(
        tenant=event.tenant,
        id=event.subject,
        owner=payload.packet.sender,
        principal=payload.principal,
        hold=payload.hold,
        under=payload.under,
        revisions=0,
        rounds=Rounds(),
        has_run=False,
        facts_at=event.at,
        step_due=None,
        remind_at=None,
        feedback=None,
        **_NO_RESULT,
        last=change,
        created_at=event.at,
        updated_at=event.at,
        version=event.version,
        events=event.number,
        head=event.hash,
        **_fields_for_packet(payload, event),
    )


def _apply(handoff: Handoff, event: Event) -> Handoff:
    match event.fact:
        case Revised() as payload:
            if payload.packet.facts != handoff.packet.facts:
                handoff = handoff.replace(facts_at=event.at)
            resolved = handoff.state is State.ESCALATED
            rounds = Rounds() if resolved else _count_round(handoff, "revisions")
            return handoff.replace(
                revisions=handoff.revisions + 1, rounds=rounds, **_fields_for_packet(payload, event)
            )
        case Reminded():
            return handoff
        case Moved(type="rejected"):
            return handoff.replace(state=State.REJECTED, rounds=_count_round(handoff, "bounces"))
        case Moved(type="started"):
            return handoff.replace(state=State.STARTED, has_run=True)
        case Paused(for_user=for_user):
            return handoff.replace(state=State.PAUSED, for_user=for_user, pauses=handoff.pauses + 1)
        case Resumed():
            return handoff.replace(state=State.STARTED)
        case Relayed(message=message):
            return handoff.replace(messages=(*handoff.messages, message))
        case Moved(type="lapsed"):
            rounds = _count_round(handoff, "lapses")
            return handoff.replace(state=State.LAPSED, rounds=rounds, **_UNCLAIMED)
        case Moved(type="escalated"):
            due = event.at + handoff.packet.bounds.escalation
            return handoff.replace(state=State.ESCALATED, due=due, **_UNCLAIMED)
        case Judged(ruling=ruling):
            return handoff.replace(**_fields_for_ruling(ruling))
        case Voted(needed=missing) as vote:
            return handoff.replace(
                state=State.CREATED if missing else State.APPROVED,
                needed=missing,
                **with_vote(handoff.approvals, handoff.void_votes, vote, event),
                members=handoff.members_after(vote, str(event.actor)),
            )
        case SentBack(type=kind, reason=why):
            sent_back = handoff.replace(feedback=why, rounds=_count_round(handoff, "reworks"))
            if kind == "failed_inspection":
                return sent_back
            return sent_back.replace(
                state=State.APPROVED, due=handoff.packet.due, **_NO_RESULT, **_UNCLAIMED
            )
        case Completed(output=output, evidence=evidence, notes=notes):
            due = event.at + timedelta(seconds=handoff.packet.verify_within)
            return handoff.replace(
                state=State.COMPLETED, output=output, evidence=evidence, notes=notes, due=due
            )
        case Allowed(members=named):
            members = tuple(each for each in named if each not in handoff.packet.assessors)
            return handoff.replace(state=State.APPROVED, members=members)
        case Claimed(leased=leased):
            claim = {"claim": event.command, "claim_key": event.actor_key, "claimer": event.actor}
            claimers = tuple(dict.fromkeys((*handoff.claimers, event.actor)))
            return handoff.replace(state=State.CLAIMED, leased=leased, claimers=claimers, **claim)
        case Moved(type=state):
            return handoff.replace(state=State(state))
    raise ValueError(f"{event.fact.type} does not happen to an existing handoff")


def _count_round(handoff: Handoff, kind: str) -> Rounds:
    return handoff.rounds.replace(**{kind: getattr(handoff.rounds, kind) + 1})


def _timers(after: Handoff, event: Event) -> dict[str, datetime | None]:
    bounds, state, at = after.packet.bounds, after.state, event.at
    step_due, remind_at = after.step_due, after.remind_at
    if isinstance(event.fact, Reminded):
        # The interval doubles each time, so a long wait causes few reminders.
        remind_at = at + max(at - after.proposed_at, bounds.remind)
    elif state is State.PAUSED:  # a message restarts the idle timer, but never renews a lease
        step_due = at + bounds.idle if after.for_user else None
    elif event.fact.type not in ("voted", "relayed"):
        doubled = 2 ** (after.rounds.lapses - 1)
        waits = {
            State.CREATED: bounds.approval,
            State.OFFERED: bounds.claim,
            State.LAPSED: min(min(bounds.backoff, _LONGEST_BACKOFF) * doubled, _LONGEST_BACKOFF),
            **dict.fromkeys(LEASED, bounds.lease if after.leased else None),
        }
        if after.leased or state is not State.CLAIMED:  # a person's claim does not reset the timer
            step_due = at + wait if (wait := waits.get(state)) else None
        remind_at = at + bounds.remind if state is State.CREATED else None
    return {"step_due": step_due, "remind_at": remind_at}


def _fields_for_packet(payload: Created | Revised, event: Event) -> dict[str, object]:
    """Return the fields that a new packet sets or resets."""
    return _fields_for_ruling(payload.ruling) | {
        "packet": payload.packet,
        "digest": digest_of(payload.packet),
        "author_key": event.actor_key,
        "proposed_at": event.at,
        "due": payload.packet.due,
        **_UNCLAIMED,
    }


def _fields_for_ruling(ruling: Ruling) -> dict[str, object]:
    voided = {"approvals": (), "void_votes": (), "members": ()}
    return {"state": State.CREATED, "ruling": ruling, "needed": ruling.needs, **voided}
