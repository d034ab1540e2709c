"""The state of one action, and how events change it."""

from datetime import timedelta
from enum import StrEnum

from ..base.model import ActionId, Digest, LinkId, Name, Reply, digest_of
from ..base.times import Instant
from ..policy import Approval, Need, Ruling, VoidVote
from ..protocol.events import Done, Event, Head, Moved, Requested, Voted
from ..terms.action_terms import ActionTerms
from ..terms.budgets import CALLS
from .last_change import Deed, with_vote


class ActionState(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    RESERVED = "reserved"
    UNKNOWN = "unknown"
    DONE = "done"
    NOT_DONE = "not_done"
    PRESUMED = "presumed"
    DENIED = "denied"
    EXPIRED = "expired"
    VOIDED = "voided"


UNRESERVED = (ActionState.WAITING, ActionState.APPROVED)
UNSETTLED = (ActionState.RESERVED, ActionState.UNKNOWN)
# The action certainly had no effect and was not denied, so the guard may request it again.
RETRYABLE = (ActionState.NOT_DONE, ActionState.EXPIRED, ActionState.VOIDED)


class ActionRecord(Reply):
    """The state of an action. It has its own events, so the handoff's record stays small."""

    id: ActionId
    link: LinkId
    guard: Name
    """The signer: the link's holder, or a tool server that the holder appointed."""
    holder: Name
    giver: Name
    principal: Name
    terms: ActionTerms
    digest: Digest
    state: ActionState
    ruling: Ruling
    needed: tuple[Need, ...]
    approvals: tuple[Approval, ...]
    void_votes: tuple[VoidVote, ...] = ()
    """The votes that stopped counting before it was reserved."""
    spent: dict[str, int]
    result: Digest | None
    due: Instant | None
    """When the current wait ends. Every open action has a deadline."""
    last: Deed
    created_at: Instant
    tip: Head

    @property
    def held(self) -> dict[str, int]:
        return self.terms.cost if self.state in UNSETTLED else {}


def evolve_action(action: ActionRecord | None, event: Event) -> ActionRecord:
    after = _begin(event) if action is None else _apply(action, event)
    waits = {
        ActionState.APPROVED: after.ruling.within,
        ActionState.RESERVED: after.terms.timeout,
        ActionState.UNKNOWN: after.terms.settle_within,
    }
    due = after.due if after.state is ActionState.WAITING else None
    if seconds := waits.get(after.state):
        due = event.at + timedelta(seconds=seconds)
    return after.replace(due=due, last=Deed.from_event(event), tip=event.head)


def _begin(event: Event) -> ActionRecord:
    payload = event.fact
    if not isinstance(payload, Requested):
        raise ValueError(f"an action does not begin with {payload.type}")
    return ActionRecord(
        id=event.subject,
        link=payload.link,
        guard=event.actor,
        holder=payload.holder,
        giver=payload.giver,
        principal=payload.principal,
        terms=payload.terms,
        digest=digest_of(payload.terms),
        state=ActionState.WAITING,
        ruling=payload.ruling,
        needed=payload.ruling.needs,
        approvals=(),
        spent={},
        result=None,
        due=event.at + timedelta(seconds=payload.ruling.within or 0),
        last=Deed.from_event(event),
        created_at=event.at,
        tip=event.head,
    )


def _apply(action: ActionRecord, event: Event) -> ActionRecord:
    match event.fact:
        case Voted(needed=missing) as vote:
            state = ActionState.WAITING if missing else ActionState.APPROVED
            votes = with_vote(action.approvals, action.void_votes, vote, event)
            return action.replace(state=state, needed=missing, **votes)
        case Done(spent=spent, result=result):
            return action.replace(state=ActionState.DONE, spent=spent, result=result)
        case Moved(type="not_done"):
            # The call still counts, or failing calls would be unlimited.
            return action.replace(state=ActionState.NOT_DONE, spent={CALLS: 1})
        case Moved(type="presumed"):
            return action.replace(state=ActionState.PRESUMED, spent=action.terms.cost)
        case Moved(type=state):
            return action.replace(state=ActionState(state))
    raise ValueError(f"{event.fact.type} does not happen to an existing action")
