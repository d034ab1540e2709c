"""Commands on actions, and from the guards that take them."""

from typing import Annotated, Literal

from pydantic import Field

from ...authority import Budget
from ...base.ids import action_id, is_handoff, note_id
from ...base.lenient import Count
from ...base.model import ActionId, Digest, LinkId, Name, Positive, Text
from ...identity.members import Link
from ...terms.action_terms import ActionTerms
from ...terms.reports import require_calls
from .base import Command


class LinkCommand(Command):
    link: LinkId
    """The handoff or grant whose authority is used."""

    @property
    def subject(self) -> str:
        return note_id(self.tenant, self.signer, self.key)

    @property
    def venue(self) -> str:
        return self.link


class Appoint(LinkCommand):
    """A holder's proof for a tool server. The server sends it in, and may then guard the link."""

    verb: Literal["appoint"]
    digest: Digest
    claim: Digest | None = None
    guard: Name

    @property
    def named(self) -> Link:
        return Link(id=self.link, digest=self.digest)


class Heartbeat(LinkCommand):
    verb: Literal["heartbeat"]
    claim: Digest


class Report(LinkCommand):
    """Calls that a guard decided by itself. It permits nothing."""

    verb: Literal["report"]
    calls: Digest
    count: Positive
    refused: Count = 0
    """Signed, so that an export shows it without the calls."""

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.calls,)

    def require_fitting(self, content: object) -> None:
        require_calls(content, self.count, self.refused)


MOST_UNDELIVERED = 1_000


class CloseGuard(LinkCommand):
    """A guard's caller got its results and finished. The same calls again are then no retries."""

    verb: Literal["close_guard"]
    undelivered: Annotated[tuple[ActionId, ...], Field(max_length=MOST_UNDELIVERED)] = ()
    """The actions whose results it did not get."""


class ActionCommand(LinkCommand):
    @property
    def workflow(self) -> str | None:
        return self.link if is_handoff(self.link) else None


class Reserve(ActionCommand):
    verb: Literal["reserve"]
    claim: Digest | None = None
    terms: ActionTerms

    @property
    def subject(self) -> str:
        return action_id(self.tenant, self.signer, self.key)

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.terms.arguments,)

    def require_fitting(self, content: object) -> None:
        self.terms.require_matching(content)


class ActionStep(ActionCommand):
    action: ActionId

    @property
    def subject(self) -> str:
        return self.action


class ApproveAction(ActionStep):
    verb: Literal["approve_action"]
    digest: Digest
    """Of its terms, which name its exact arguments."""
    policy: Digest


class DenyAction(ActionStep):
    verb: Literal["deny_action"]
    reason: Text


class Redeem(ActionStep):
    """Uses up an action's approval, and reserves it."""

    verb: Literal["redeem"]
    claim: Digest | None = None


class Settle(ActionStep):
    verb: Literal["settle"]
    outcome: Literal["done", "not_done", "unknown"]
    used: Budget | None = None
    """Where it took less than was reserved. What is left out is spent in full."""
    result: Digest | None = None
    reason: Text | None = None

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.result,) if self.result else ()
