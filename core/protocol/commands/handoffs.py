"""Commands on a handoff."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from ...base import limits
from ...base.errors import InvalidInput
from ...base.model import Digest, HandoffId, Positive, Receiver, Text
from ...crypto.quotes import Quote
from ...identity.members import Members
from ..events import Cause
from ..packet import Durations, Packet
from .base import Command


class HandoffCommand(Command):
    handoff: HandoffId

    @property
    def subject(self) -> str:
        return self.handoff

    @property
    def workflow(self) -> str:
        return self.handoff


class Proposal(HandoffCommand):
    """A command that carries a packet."""

    packet: Packet
    durations: Durations | None = None
    claim: Digest | None = None
    """If the parent is a handoff: the claim under which the sender holds it."""
    quote: Quote | None = None

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.packet.context,) if self.packet.context else ()

    def require_valid_attachment(self, content: JsonValue) -> None:
        filtering = self.packet.filtering
        if len(filtering.labels_in(content)) < len(filtering.labels):
            raise InvalidInput("packet.filtering.labels: one names no item of the context")


class Step(HandoffCommand):
    """A command that is valid only for the packet and the version that its signer saw."""

    digest: Digest
    version: Positive


class Create(Proposal):
    verb: Literal["create"]
    hold: bool = False
    """Wait for the sender's `offer`. Otherwise the offer follows the approval at once."""


class Revise(Proposal, Step):
    verb: Literal["revise", "resolve"]


class Approve(Step):
    verb: Literal["approve"]
    receiver: Receiver
    members: Members = ()
    """The current members of the receiving group."""
    policy: Digest


class Advance(Step):
    verb: Literal["offer", "claim", "accept", "start", "resume"]
    quote: Quote | None = None


class Pause(Step):
    verb: Literal["pause"]
    for_user: bool = False
    """Whether it waits for the user's next message, and not for an approval or a child."""


class Relay(HandoffCommand):
    """Pass on a later message of the user. It neither names nor changes the version."""

    verb: Literal["relay"]
    message: Digest

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.message,)


class Complete(Step):
    verb: Literal["complete"]
    output: Digest
    evidence: Annotated[tuple[Digest, ...], Field(max_length=limits.EVIDENCE_ITEMS)] = ()
    notes: Digest | None = None

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.output, *self.evidence, *([self.notes] if self.notes else []))


class Verify(Step):
    verb: Literal["verify"]
    output: Digest
    """The output that the verifier looked at."""


class Decline(Step):
    verb: Literal["request_changes", "deny", "fail", "escalate", "rework"]
    reason: Text


class Reject(Step):
    verb: Literal["reject"]
    reason: Text
    cause: Cause | None = None


class Cancel(HandoffCommand):
    """Cancel a handoff. It names no digest or version, so it never loses a race."""

    verb: Literal["cancel"]
    reason: Text | None = None


class Revoke(HandoffCommand):
    """Revoke a handoff, with a reason. An admin, or anyone above it in its chain, may sign this."""

    verb: Literal["revoke"]
    reason: Text
