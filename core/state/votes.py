"""A handoff or an action with its votes as they count at present."""

from collections.abc import Collection, Mapping
from typing import TypeVar, cast

from ..identity.members import Member
from ..policy import Approval, in_play, set_aside, shortfall, void_among
from ..protocol.events import Voted
from .action import ActionRecord, ActionState
from .handoff import Handoff

M = TypeVar("M", bound=Handoff | ActionRecord)


def votes_of(matter: Handoff | ActionRecord) -> list[Approval]:
    return in_play(matter.approvals, matter.void_votes)


def rests_on_votes(matter: Handoff | ActionRecord) -> bool:
    """A handoff's votes must hold until its quorum is met, and an action's until it is reserved."""
    return bool(matter.approvals) and matter.state in (
        "created",
        ActionState.WAITING,
        ActionState.APPROVED if isinstance(matter, ActionRecord) else None,
    )


def recounted(matter: M, members: Mapping[str, Member], lapsed: Collection[str]) -> M:
    """No event marks the moment at which a vote becomes void, so it is worked out when asked."""
    if not rests_on_votes(matter):
        return matter
    needs = matter.ruling.needs
    void = void_among(needs, votes_of(matter), members, lapsed)
    votes = set_aside(matter.approvals, matter.void_votes, void)
    missing = shortfall(needs, votes["approvals"], members)
    changes: dict[str, object] = {**votes, "needed": missing or matter.needed}
    if missing and isinstance(matter, ActionRecord):
        changes["state"] = ActionState.WAITING
    return cast(M, matter.but(**changes))


def with_void(fact: Voted, before: M, counted: M) -> Voted:
    """A vote records which earlier ones it found void. An auditor cannot see a login lapse."""
    voters = {each.approver for each in votes_of(before)}
    return fact.but(
        void={it.approver: it.reason for it in counted.void_votes if it.approver in voters}
    )
