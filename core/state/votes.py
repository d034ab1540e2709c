"""Recount the votes on a handoff or an action, since some may have become void."""

from collections.abc import Collection, Mapping
from typing import TypeVar, cast

from ..identity.members import Member
from ..policy import Approval, candidate_votes, find_void_votes, missing_approvals, partition_votes
from ..protocol.events import Voted
from .action import UNRESERVED, ActionRecord, ActionState
from .handoff import Handoff
from .lifecycle import State

M = TypeVar("M", bound=Handoff | ActionRecord)


def votes_of(subject: Handoff | ActionRecord) -> list[Approval]:
    return candidate_votes(subject.approvals, subject.void_votes)


def depends_on_votes(subject: Handoff | ActionRecord) -> bool:
    """Return whether votes must still be valid: up to a handoff's quorum or an action's reserve."""
    pending = UNRESERVED if isinstance(subject, ActionRecord) else (State.CREATED,)
    return bool(subject.approvals) and subject.state in pending


def recounted(subject: M, members: Mapping[str, Member], expired: Collection[str]) -> M:
    """Return the subject with its votes recounted. No event marks when a vote becomes void."""
    if not depends_on_votes(subject):
        return subject
    needs = subject.ruling.needs
    void = find_void_votes(needs, votes_of(subject), members, expired)
    votes = partition_votes(subject.approvals, subject.void_votes, void)
    missing = missing_approvals(needs, votes["approvals"], members)
    changes: dict[str, object] = {**votes, "needed": missing or subject.needed}
    if missing and isinstance(subject, ActionRecord):
        changes["state"] = ActionState.WAITING
    return cast(M, subject.replace(**changes))


def with_void_votes(payload: Voted, before: M, counted: M) -> Voted:
    """Record in a vote which earlier votes are void, since an auditor cannot see a login expire."""
    voters = {each.approver for each in votes_of(before)}
    void = {it.approver: it.reason for it in counted.void_votes if it.approver in voters}
    return payload.replace(void=void)
