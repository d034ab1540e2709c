"""Count votes: which are valid, and how many are still needed."""

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, TypedDict

from ..authority.refusals import Code, refuse
from ..base.model import Digest, Frozen, Name, Positive, Reply
from ..base.money import Money
from ..base.text import listed
from ..base.times import Instant
from ..crypto.keys import KeyId
from ..identity.members import Member, Role
from .model import Policy


class Need(Frozen):
    count: Positive
    group: Name | None = None
    """Omitted if any approver may approve."""

    def __str__(self) -> str:
        who = "an approver" if self.count == 1 else f"{self.count} approvers"
        return f"{who} from {self.group}" if self.group else who

    def is_open_to(self, member: Member) -> bool:
        in_group = self.group is None or self.group in member.groups
        return Role.APPROVER in member.roles and in_group and not member.revoked


class Approval(Reply):
    approver: Name
    key: KeyId
    command: Digest
    at: Instant


VoidReason = Literal["revoked", "key_revoked", "not_asked", "login_lapsed"]
_VOID_REASONS = {
    "revoked": "they have been revoked",
    "key_revoked": "the key that signed it has been revoked",
    "not_asked": "they have left the group, or lost the role",
    "login_lapsed": "their login ran out",
}


class VoidVote(Approval):
    """A vote that no longer counts."""

    reason: VoidReason

    def __str__(self) -> str:
        return f"the vote of {self.approver} is void, since {_VOID_REASONS[self.reason]}"


class Votes(TypedDict):
    approvals: tuple[Approval, ...]
    void_votes: tuple[VoidVote, ...]


def find_void_votes(
    needs: Sequence[Need],
    approvals: Iterable[Approval],
    members: Mapping[str, Member],
    expired: Collection[str],
) -> dict[str, VoidReason]:
    """Return why each void vote is void, by voter.

    `expired` has the command digests of the votes whose login the service reports as expired.
    """
    void: dict[str, VoidReason] = {}
    for each in approvals:
        voter = members[each.approver]
        if not voter.may_sign_with(each.key):
            void[voter.name] = "revoked" if voter.revoked else "key_revoked"
        elif voter.login and each.command in expired:
            void[voter.name] = "login_lapsed"
        elif not any(need.is_open_to(voter) for need in needs):
            void[voter.name] = "not_asked"
    return void


def candidate_votes(
    approvals: Iterable[Approval], void_votes: Iterable[VoidVote]
) -> list[Approval]:
    """Return the votes that may count, oldest first. Rejoining a group restores a vote."""
    restorable = (
        Approval(approver=it.approver, key=it.key, command=it.command, at=it.at)
        for it in void_votes
        if it.reason == "not_asked"
    )
    return list(heapq.merge(restorable, approvals, key=lambda it: it.at))


def partition_votes(
    approvals: Sequence[Approval], void_votes: Sequence[VoidVote], void: Mapping[str, VoidReason]
) -> Votes:
    """Split the votes into valid and void. `void` names the candidates that do not count."""
    votes = candidate_votes(approvals, void_votes)
    permanent = (each for each in void_votes if each.reason != "not_asked")
    found = (
        VoidVote(**it.fields(), reason=void[it.approver]) for it in votes if it.approver in void
    )
    counting = tuple(each for each in votes if each.approver not in void)
    return {"approvals": counting, "void_votes": (*permanent, *found)}


def describe_needs(needs: Iterable[Need]) -> str:
    return listed(map(str, needs), "and")


def missing_approvals(
    needs: Iterable[Need], approvals: Iterable[Approval], members: Mapping[str, Member]
) -> tuple[Need, ...]:
    """Return the missing approvals. A vote counts only while its voter could still cast it."""
    voters = [
        members[each.approver]
        for each in approvals
        if each.approver in members and members[each.approver].may_sign_with(each.key)
    ]
    return _remaining_needs(needs, voters)


def require_eligible_voter(needs: Sequence[Need], member: Member) -> None:
    """Check that the member is among those asked to approve. Only they may approve or deny."""
    if not any(need.is_open_to(member) for need in needs):
        raise refuse(
            Code.NOT_ALLOWED,
            f"it waits for {describe_needs(needs)}, and {member.name} is not among those",
            "Leave it to them; `handoff identity list` shows the groups.",
        )


def count_vote(
    policy: Policy,
    needs: Sequence[Need],
    approvals: Sequence[Approval],
    members: Mapping[str, Member],
    voter: Member,
    amount: Money | None,
) -> tuple[Need, ...]:
    """Return the approvals still missing after this vote. Votes are per identity, not per key."""
    missing = missing_approvals(needs, approvals, members)
    # Earlier voters may have joined a group and so met the quorum. It takes a vote to finish.
    own_keys = (each.key for each in approvals if each.approver == voter.name)
    if missing and any(map(voter.may_sign_with, own_keys)):
        detail = f"{voter.name} has already approved it, and one person has one vote"
        raise refuse(Code.ALREADY_VOTED, detail, f"It still needs {describe_needs(missing)}.")
    require_eligible_voter(missing or needs, voter)
    limit = policy.approvers.get(voter.name)
    if limit and amount and not any(map(amount.fits, limit.up_to)):
        raise refuse(
            Code.NOT_ALLOWED,
            f"{voter.name} may approve up to {listed(map(str, limit.up_to))}, and this is {amount}",
            "Leave it to an approver with a higher limit.",
        )
    return _remaining_needs(missing, [voter])


def _remaining_needs(needs: Iterable[Need], voters: Sequence[Member]) -> tuple[Need, ...]:
    left = ((need, need.count - sum(map(need.is_open_to, voters))) for need in needs)
    return tuple(need.replace(count=count) for need, count in left if count > 0)
