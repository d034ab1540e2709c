"""The last change to a handoff, a grant or an action, kept so that refusals can cite it."""

from typing import Self

from ..base.model import Name, Reply, Text
from ..base.text import quoted
from ..base.times import Instant, format_time
from ..policy import Approval, VoidVote, Votes, partition_votes
from ..protocol.events import Event, Voted

_MAX_REASON_LENGTH = 500  # the event has the full reason
_ACTOR_PHRASES = {
    "changes_requested": "requested changes",
    "failed_inspection": "returned a result that failed its inspection",
    "rework": "sent it back for rework",
    "relayed": "relayed a message of the user",
    "voted": "voted for it",
    "topped_up": "topped it up",
    "done": "settled it as done",
    "not_done": "settled it as not done",
    "unknown": "could not tell how it ended",
}
_SYSTEM_PHRASES = {
    "expired": "it expired",
    "revoked": "it was stopped",
    "denied": "the policy denied it",
    "judged": "it was evaluated again under a new policy",
    "approved_by_policy": "the policy approved it",
    "reminded": "its approvers were reminded",
    "lapsed": "its lease lapsed",
    "unknown": "its guard did not report the outcome",
    "presumed": "it was counted as spent",
}


class Deed(Reply):
    type: str
    actor: Name | None
    reason: Text | None
    cause: str | None = None
    at: Instant

    @classmethod
    def from_event(cls, event: Event) -> Self:
        reason = getattr(event.fact, "reason", None)
        kept = reason.strip()[:_MAX_REASON_LENGTH] if reason else None
        cause = getattr(event.fact, "cause", None)
        return cls(type=event.fact.type, actor=event.actor, reason=kept, cause=cause, at=event.at)

    @property
    def what(self) -> str:
        return "".join(self._words())

    def __str__(self) -> str:
        return f" at {format_time(self.at)}".join(self._words())

    def _words(self) -> tuple[str, str]:
        if self.actor is None:
            what = _SYSTEM_PHRASES.get(self.type, f"it was {self.type}")
            why = f", since {self.reason}" if self.reason else ""
        else:
            what = f"{self.actor} {_ACTOR_PHRASES.get(self.type, f'{self.type} it')}"
            why = f", saying {quoted(self.reason, None)}" if self.reason else ""
        return what + (f" as {self.cause}" if self.cause else ""), why


def with_vote(
    approvals: tuple[Approval, ...], void_votes: tuple[VoidVote, ...], payload: Voted, event: Event
) -> Votes:
    """Add a vote, replacing the voter's earlier one. Move those that it found void."""
    vote = Approval(approver=event.actor, key=event.actor_key, command=event.command, at=event.at)
    earlier = partition_votes(approvals, void_votes, payload.void)
    return {
        "approvals": (*(it for it in earlier["approvals"] if it.approver != event.actor), vote),
        "void_votes": tuple(it for it in earlier["void_votes"] if it.approver != event.actor),
    }
