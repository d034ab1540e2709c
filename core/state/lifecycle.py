"""A handoff's lifecycle as tables: its states, its transitions, and the owner in each state."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    CREATED = "created"
    CHANGES_REQUESTED = "changes_requested"
    APPROVED = "approved"
    OFFERED = "offered"
    REJECTED = "rejected"
    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    STARTED = "started"
    COMPLETED = "completed"
    LAPSED = "lapsed"
    ESCALATED = "escalated"
    VERIFIED = "verified"
    DENIED = "denied"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    FAILED = "failed"
    REVOKED = "revoked"


class Part(StrEnum):
    """A role that an identity has in one handoff."""

    SENDER = "sender"
    RECEIVER = "receiver"
    MEMBER = "member"  # of the group that it is offered to
    PRINCIPAL = "principal"
    VERIFIER = "verifier"
    APPROVER = "approver"
    ARBITER = "arbiter"
    SUPERIOR = "superior"  # an admin, or the holder or principal of a link above it


class Move(NamedTuple):
    by: tuple[Part, ...]  # the first is the role that usually acts
    sources: tuple[State, ...]
    target: State


FINAL = (State.VERIFIED, State.DENIED, State.CANCELLED, State.EXPIRED, State.FAILED, State.REVOKED)
OPEN = tuple(state for state in State if state not in FINAL)
SENT_BACK = (State.CHANGES_REQUESTED, State.REJECTED)
# A new policy evaluates handoffs in these states again.
WAITING = (State.CREATED, State.APPROVED, State.OFFERED, State.LAPSED)
# In these states of a transfer, its sender no longer has the work.
TAKEN_OVER = (State.ACCEPTED, State.STARTED, State.COMPLETED, State.ESCALATED, State.VERIFIED)
HELD = (State.CLAIMED, State.ACCEPTED, State.STARTED)

_AUTHORS = (Part.SENDER, Part.PRINCIPAL)
_RECEIVER = (Part.RECEIVER,)
_APPROVER = (Part.APPROVER,)
_UNCLAIMED = (*WAITING, *SENT_BACK)

MOVES: dict[str, Move] = {
    "create": Move(_AUTHORS, (), State.CREATED),
    "approve": Move(_APPROVER, (State.CREATED,), State.APPROVED),
    "offer": Move((Part.SENDER,), (State.APPROVED,), State.OFFERED),
    "claim": Move((Part.RECEIVER, Part.MEMBER), (State.OFFERED,), State.CLAIMED),
    "accept": Move(_RECEIVER, (State.CLAIMED,), State.ACCEPTED),
    "start": Move(_RECEIVER, (State.ACCEPTED,), State.STARTED),
    "complete": Move(_RECEIVER, (State.STARTED,), State.COMPLETED),
    "verify": Move((Part.VERIFIER, Part.SENDER), (State.COMPLETED,), State.VERIFIED),
    "rework": Move((Part.VERIFIER, Part.SENDER), (State.COMPLETED,), State.OFFERED),
    "revise": Move(_AUTHORS, _UNCLAIMED, State.CREATED),
    "request_changes": Move(_APPROVER, (State.CREATED,), State.CHANGES_REQUESTED),
    "deny": Move(_APPROVER, (State.CREATED,), State.DENIED),
    "reject": Move(_RECEIVER, (State.OFFERED, State.CLAIMED, State.ACCEPTED), State.REJECTED),
    "fail": Move(_RECEIVER, (State.ACCEPTED, State.STARTED), State.FAILED),
    "escalate": Move((*_AUTHORS, Part.RECEIVER), (*_UNCLAIMED, *HELD), State.ESCALATED),
    "resolve": Move((Part.ARBITER, Part.PRINCIPAL), (State.ESCALATED,), State.CREATED),
    "cancel": Move(_AUTHORS, OPEN, State.CANCELLED),
    "revoke": Move((Part.SUPERIOR,), OPEN, State.REVOKED),
}

# In every other state the sender owns the work.
OWNERS = {
    State.ACCEPTED: Part.RECEIVER,
    State.STARTED: Part.RECEIVER,
    State.ESCALATED: Part.ARBITER,
    State.VERIFIED: Part.PRINCIPAL,
}

TRANSFER_OWNERS = OWNERS | {State.COMPLETED: Part.RECEIVER}

# What each open state waits for.
NEXT_VERB = {
    State.CREATED: "approve",
    State.CHANGES_REQUESTED: "revise",
    State.APPROVED: "offer",
    State.OFFERED: "claim",
    State.REJECTED: "revise",
    State.CLAIMED: "accept",
    State.ACCEPTED: "start",
    State.STARTED: "complete",
    State.COMPLETED: "verify",
    State.LAPSED: "claim",
    State.ESCALATED: "resolve",
}
