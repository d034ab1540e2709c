"""Whose votes count, and how many are still needed."""

from collections.abc import Iterable, Mapping, Sequence

from ..keys import KeyId
from ..model import Digest, Frozen, Name, Positive, Reply
from ..money import Money
from ..refusals import Code, refuse
from ..registry import Member, Role
from ..text import listed
from ..times import Instant
from .model import Policy


class Need(Frozen):
    count: Positive
    group: Name | None = None
    """Left out where any approver will do."""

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


def needed(needs: Iterable[Need]) -> str:
    return listed(map(str, needs), "and")


def shortfall(
    needs: Iterable[Need], approvals: Iterable[Approval], members: Mapping[str, Member]
) -> tuple[Need, ...]:
    """What is still needed. A vote counts only while its voter could still give it."""
    voters = [
        members[each.approver]
        for each in approvals
        if each.approver in members and members[each.approver].may_sign_with(each.key)
    ]
    return _after(needs, voters)


def require_voice(needs: Sequence[Need], member: Member) -> None:
    """Only those whose approval is asked for may give it, or say no."""
    if not any(need.is_open_to(member) for need in needs):
        raise refuse(
            Code.NOT_ALLOWED,
            f"it waits for {needed(needs)}, and {member.name} is not among those",
            "Leave it to them; `handoff identity list` shows the groups.",
        )


def vote(
    policy: Policy,
    needs: Sequence[Need],
    approvals: Sequence[Approval],
    members: Mapping[str, Member],
    voter: Member,
    amount: Money | None,
) -> tuple[Need, ...]:
    """What is still needed after `voter`'s approval. Votes are by identity, never by key."""
    short = shortfall(needs, approvals, members)
    # With none short, earlier voters have joined a group since. It still takes a vote to finish.
    if short and any(
        each.approver == voter.name and voter.may_sign_with(each.key) for each in approvals
    ):
        detail = f"{voter.name} has already approved it, and one person has one vote"
        raise refuse(Code.ALREADY_VOTED, detail, f"It still needs {needed(short)}.")
    require_voice(short or needs, voter)
    limit = policy.approvers.get(voter.name)
    if limit and amount and not any(map(amount.fits, limit.up_to)):
        raise refuse(
            Code.NOT_ALLOWED,
            f"{voter.name} may approve up to {listed(map(str, limit.up_to))}, and this is {amount}",
            "Leave it to an approver with a higher limit.",
        )
    return _after(short, [voter])


def _after(needs: Iterable[Need], voters: Sequence[Member]) -> tuple[Need, ...]:
    left = ((need, need.count - sum(map(need.is_open_to, voters))) for need in needs)
    return tuple(need.but(count=count) for need, count in left if count > 0)
