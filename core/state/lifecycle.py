"""A handoff's lifecycle as tables: its states, its transitions, and the owner in each state."""

from enum import StrEnum
from typing import NamedTuple


class State(StrEnum):
    """The state of a handoff in its lifecycle."""

    CREATED = "created"
    CHANGES_REQUESTED = "changes_requested"
    APPROVED = "approved"
    OFFERED = "offered"
    REJECTED = "rejected"
    CLAIMED = "claimed"
    ACCEPTED = "accepted"
    STARTED = "started"
    PAUSED = "paused"
    COMPLETED = "completed"
    LAPSED = "lapsed"
    ESCALATED = "escalated"
    VERIFIED = "verified"
    DENIED = "denied"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    FAILED = "failed"
    REVOKED = "revoked"


class HandoffRole(StrEnum):
    """A role that an identity has in one handoff."""

    SENDER = "sender"
    RECEIVER = "receiver"
    MEMBER = "member"  # of the group that it is offered to
    PRINCIPAL = "principal"
    VERIFIER = "verifier"
    APPROVER = "approver"
    ARBITER = "arbiter"
    SUPERIOR = "superior"  # an admin, or the holder or principal of a link above it


class Transition(NamedTuple):
    by: tuple[HandoffRole, ...]  # the first is the role that usually acts
    sources: tuple[State, ...]
    target: State | None  # None if the state stays as it is


FINAL = (State.VERIFIED, State.DENIED, State.CANCELLED, State.EXPIRED, State.FAILED, State.REVOKED)
OPEN = tuple(state for state in State if state not in FINAL)
SENT_BACK = (State.CHANGES_REQUESTED, State.REJECTED)
# A new policy evaluates handoffs in these states again.
WAITING = (State.CREATED, State.APPROVED, State.OFFERED, State.LAPSED)
# In these states its children and its waiting actions stay valid.
LIVE = (State.STARTED, State.PAUSED)
# In these states of a transfer, its sender no longer has the work.
TAKEN_OVER = (State.ACCEPTED, *LIVE, State.COMPLETED, State.ESCALATED, State.VERIFIED)
LEASED = (State.CLAIMED, State.ACCEPTED, State.STARTED)
HELD = (*LEASED, State.PAUSED)

_AUTHORS = (HandoffRole.SENDER, HandoffRole.PRINCIPAL)
_RECEIVER = (HandoffRole.RECEIVER,)
_APPROVER = (HandoffRole.APPROVER,)
_CLAIMANTS = (HandoffRole.RECEIVER, HandoffRole.MEMBER)
_VERIFIERS = (HandoffRole.VERIFIER, HandoffRole.SENDER)
_PARTIES = (*_AUTHORS, HandoffRole.RECEIVER)
_RESOLVERS = (HandoffRole.ARBITER, HandoffRole.PRINCIPAL)
_UNCLAIMED = (*WAITING, *SENT_BACK)

TRANSITIONS: dict[str, Transition] = {
    "create": Transition(_AUTHORS, (), State.CREATED),
    "approve": Transition(_APPROVER, (State.CREATED,), State.APPROVED),
    "offer": Transition((HandoffRole.SENDER,), (State.APPROVED,), State.OFFERED),
    "claim": Transition(_CLAIMANTS, (State.OFFERED,), State.CLAIMED),
    "accept": Transition(_RECEIVER, (State.CLAIMED,), State.ACCEPTED),
    "start": Transition(_RECEIVER, (State.ACCEPTED,), State.STARTED),
    "pause": Transition(_RECEIVER, (State.STARTED,), State.PAUSED),
    "resume": Transition(_RECEIVER, (State.PAUSED,), State.STARTED),
    "relay": Transition(_AUTHORS, LIVE, None),
    "complete": Transition(_RECEIVER, (State.STARTED,), State.COMPLETED),
    "verify": Transition(_VERIFIERS, (State.COMPLETED,), State.VERIFIED),
    "rework": Transition(_VERIFIERS, (State.COMPLETED,), State.OFFERED),
    "revise": Transition(_AUTHORS, _UNCLAIMED, State.CREATED),
    "request_changes": Transition(_APPROVER, (State.CREATED,), State.CHANGES_REQUESTED),
    "deny": Transition(_APPROVER, (State.CREATED,), State.DENIED),
    "reject": Transition(_RECEIVER, (State.OFFERED, State.CLAIMED, State.ACCEPTED), State.REJECTED),
    "fail": Transition(_RECEIVER, (State.ACCEPTED, State.STARTED), State.FAILED),
    "escalate": Transition(_PARTIES, (*_UNCLAIMED, *HELD), State.ESCALATED),
    "resolve": Transition(_RESOLVERS, (State.ESCALATED,), State.CREATED),
    "cancel": Transition(_AUTHORS, OPEN, State.CANCELLED),
    "revoke": Transition((HandoffRole.SUPERIOR,), OPEN, State.REVOKED),
}

# In every other state the sender owns the work.
OWNERS = {
    State.ACCEPTED: HandoffRole.RECEIVER,
    State.STARTED: HandoffRole.RECEIVER,
    State.PAUSED: HandoffRole.RECEIVER,
    State.ESCALATED: HandoffRole.ARBITER,
    State.VERIFIED: HandoffRole.PRINCIPAL,
}

TRANSFER_OWNERS = OWNERS | {State.COMPLETED: HandoffRole.RECEIVER}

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
    State.PAUSED: "resume",
    State.COMPLETED: "verify",
    State.LAPSED: "claim",
    State.ESCALATED: "resolve",
}
