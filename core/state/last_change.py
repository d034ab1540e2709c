"""Who did what to a handoff, a grant or an action, kept so that a refusal can say so."""

from typing import Self

from ..base.model import Name, Reply, Text
from ..base.text import quoted
from ..base.times import Instant, spoken
from ..policy import Approval, VoidVote, Votes, set_aside
from ..protocol.events import Event, Voted

_REASON_KEPT = 500  # the event has all of it
_BY_SOMEONE = {
    "changes_requested": "requested changes",
    "failed_inspection": "returned a result that failed its inspection",
    "rework": "sent it back for rework",
    "voted": "voted for it",
    "topped_up": "topped it up",
    "done": "settled it as done",
    "not_done": "settled it as not done",
    "unknown": "could not tell how it ended",
}
_BY_ITSELF = {
    "expired": "it expired",
    "revoked": "it was stopped",
    "denied": "the policy denied it",
    "judged": "a new policy judged it again",
    "approved_by_policy": "the policy approved it",
    "reminded": "its approvers were reminded",
    "lapsed": "its lease lapsed",
    "unknown": "its guard fell silent",
    "presumed": "it was counted as spent",
}


class Deed(Reply):
    type: str
    actor: Name | None
    reason: Text | None
    cause: str | None = None
    at: Instant

    @classmethod
    def behind(cls, event: Event) -> Self:
        reason = getattr(event.fact, "reason", None)
        kept = reason.strip()[:_REASON_KEPT] if reason else None
        cause = getattr(event.fact, "cause", None)
        return cls(type=event.fact.type, actor=event.actor, reason=kept, cause=cause, at=event.at)

    @property
    def what(self) -> str:
        return "".join(self._words())

    def __str__(self) -> str:
        return f" at {spoken(self.at)}".join(self._words())

    def _words(self) -> tuple[str, str]:
        if self.actor is None:
            what = _BY_ITSELF.get(self.type, f"it was {self.type}")
            why = f", since {self.reason}" if self.reason else ""
        else:
            what = f"{self.actor} {_BY_SOMEONE.get(self.type, f'{self.type} it')}"
            why = f", saying {quoted(self.reason, None)}" if self.reason else ""
        return what + (f" as {self.cause}" if self.cause else ""), why


def with_vote(
    approvals: tuple[Approval, ...], void_votes: tuple[VoidVote, ...], fact: Voted, event: Event
) -> Votes:
    """It takes the place of any earlier vote by the same person, and those it found void go."""
    vote = Approval(approver=event.actor, key=event.actor_key, command=event.command, at=event.at)
    earlier = set_aside(approvals, void_votes, fact.void)
    return {
        "approvals": (*(it for it in earlier["approvals"] if it.approver != event.actor), vote),
        "void_votes": tuple(it for it in earlier["void_votes"] if it.approver != event.actor),
    }
