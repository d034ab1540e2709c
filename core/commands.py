"""Commands: the signed requests to change something. Each is named by its verb."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from . import limits
from .errors import InvalidInput
from .ids import grant_id
from .keys import KeyId
from .model import Digest, Frozen, HandoffId, Label, Name, Positive, Text
from .packet import Durations, Packet
from .registry import GrantTerms, Identity, Policy
from .text import quoted
from .times import Instant


class Signed(Frozen):
    """Who signs a message, and until when it holds."""

    tenant: Name
    signer: Name
    signer_key: KeyId  # an envelope's own keyid is not signed
    valid_until: Instant


class Command(Signed):
    verb: str
    key: Label
    """The idempotency key. It is the signer's own, and is kept for good."""

    @property
    def subject(self) -> str:
        """What the command changes: the name of one chain of events."""
        raise NotImplementedError

    @property
    def attached(self) -> tuple[str, ...]:
        """The digests of the attachments that must travel with it."""
        return ()


class Enrol(Command):
    verb: Literal["enrol"]
    identity: Identity

    @property
    def subject(self) -> str:
        return identity_subject(self.identity.name)


class IssueGrant(Command):
    verb: Literal["grant"]
    terms: GrantTerms
    durations: Durations | None = None

    @property
    def subject(self) -> str:
        return grant_id(self.tenant, self.signer, self.key)


class SetPolicy(Command):
    verb: Literal["set_policy"]
    policy: Policy

    @property
    def subject(self) -> str:
        return POLICY_SUBJECT


class HandoffCommand(Command):
    handoff: HandoffId

    @property
    def subject(self) -> str:
        return self.handoff


class Proposal(HandoffCommand):
    """A command that carries a packet."""

    packet: Packet
    durations: Durations | None = None

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.packet.context,) if self.packet.context else ()


class Step(HandoffCommand):
    """A command that holds only for the packet and the version that its signer saw."""

    digest: Digest
    version: Positive


class Create(Proposal):
    verb: Literal["create"]
    hold: bool = False
    """Wait for the sender's `offer`. Otherwise the offer follows the approval at once."""


class Revise(Proposal, Step):
    verb: Literal["revise"]


class Approve(Step):
    verb: Literal["approve"]
    receiver: Name
    policy: Digest


class Advance(Step):
    verb: Literal["offer", "claim", "accept", "start"]


class Complete(Step):
    verb: Literal["complete"]
    output: Digest
    evidence: Annotated[tuple[Digest, ...], Field(max_length=limits.EVIDENCE_ITEMS)] = ()

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.output, *self.evidence)


class Verify(Step):
    verb: Literal["verify"]
    output: Digest
    """The output that the verifier looked at."""


class Decline(Step):
    verb: Literal["request_changes", "deny", "reject", "fail"]
    reason: Text


class Cancel(HandoffCommand):
    """Names neither digest nor version: stopping never loses a race."""

    verb: Literal["cancel"]
    reason: Text | None = None


POLICY_SUBJECT = "policy"

COMMANDS: dict[str, type[Command]] = {
    verb: kind
    for kind in (
        *(Enrol, IssueGrant, SetPolicy),
        *(Create, Revise, Approve, Advance, Complete, Verify, Decline, Cancel),
    )
    for verb in get_args(kind.model_fields["verb"].annotation)
}


def identity_subject(name: str) -> str:
    return f"identity:{name}"


def parse_command(data: Any) -> Command:
    verb = str(data.get("verb")) if isinstance(data, dict) else ""
    if verb not in COMMANDS:
        raise InvalidInput(f"verb: {quoted(verb)} is not one of {', '.join(COMMANDS)}")
    return COMMANDS[verb].of(data)
