"""Commands: the signed requests to change something. Each is named by its verb."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from . import limits
from .action_terms import ActionTerms
from .authority import Budget
from .contract import Reference
from .errors import InvalidInput
from .events import Cause
from .ids import (
    action_id,
    grant_id,
    identity_subject,
    is_handoff,
    note_id,
    policy_subject,
    source_subject,
    template_subject,
)
from .keys import KeyId
from .model import (
    ActionId,
    Digest,
    Frozen,
    GrantId,
    HandoffId,
    Label,
    LinkId,
    Name,
    Positive,
    Receiver,
    Text,
)
from .packet import Durations, Packet
from .policy import Policy
from .registry import GrantTerms, Groups, Identity, Link, Members, Roles
from .reports import require_calls
from .templates import Template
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
    def venue(self) -> str:
        """Where it is decided. Commands that travel together share one."""
        return self.subject

    @property
    def workflow(self) -> str | None:
        """The handoff whose workflow decides it. Any other goes straight to the ledger."""
        return None

    @property
    def attached(self) -> tuple[str, ...]:
        """The digests of the attachments that must travel with it."""
        return ()

    def require_fitting(self, content: object) -> None:
        """Raise `InvalidInput` if an attachment's content cannot be this command's."""


# Identities, grants, the policy and templates


class Enrol(Command):
    verb: Literal["enrol"]
    identity: Identity

    @property
    def subject(self) -> str:
        return identity_subject(self.identity.name)


class IdentityCommand(Command):
    identity: Name

    @property
    def subject(self) -> str:
        return identity_subject(self.identity)


class Amend(IdentityCommand):
    verb: Literal["amend"]
    add_roles: Roles = ()
    drop_roles: Roles = ()
    join: Groups = ()
    leave: Groups = ()


class RevokeIdentity(IdentityCommand):
    verb: Literal["revoke_identity"]
    reason: Text


class RevokeKey(IdentityCommand):
    verb: Literal["revoke_key"]
    public_key: KeyId
    reason: Text


class IssueGrant(Command):
    verb: Literal["grant"]
    terms: GrantTerms
    durations: Durations | None = None

    @property
    def subject(self) -> str:
        return grant_id(self.tenant, self.signer, self.key)


class GrantCommand(Command):
    grant: GrantId

    @property
    def subject(self) -> str:
        return self.grant


class Renew(GrantCommand):
    verb: Literal["renew"]
    expires: Instant
    durations: Durations | None = None


class TopUp(GrantCommand):
    verb: Literal["top_up"]
    budget: Budget


class RevokeGrant(GrantCommand):
    verb: Literal["revoke_grant"]
    reason: Text


class SetPolicy(Command):
    verb: Literal["set_policy"]
    policy: Policy

    @property
    def subject(self) -> str:
        return policy_subject(self.policy.version)


class SetTemplate(Command):
    verb: Literal["set_template"]
    template: Template

    @property
    def subject(self) -> str:
        return template_subject(self.template.name, self.template.version)


class ReportChange(Command):
    """A source's word that it has a new revision."""

    verb: Literal["report_change"]
    source: Reference
    revision: Reference

    @property
    def subject(self) -> str:
        return source_subject(self.source)


# Handoffs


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
    """Under a handoff: the claim by which the sender holds that one."""

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.packet.context,) if self.packet.context else ()

    def require_fitting(self, content: object) -> None:
        if self.packet.filtering.labels.keys() - (content if isinstance(content, dict) else {}):
            raise InvalidInput("packet.filtering.labels: one names no item of the context")


class Step(HandoffCommand):
    """A command that holds only for the packet and the version that its signer saw."""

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
    """Of the group that it goes to, as they are now."""
    policy: Digest


class Advance(Step):
    verb: Literal["offer", "claim", "accept", "start"]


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
    """Names neither digest nor version: stopping never loses a race."""

    verb: Literal["cancel"]
    reason: Text | None = None


class Revoke(HandoffCommand):
    """Like a cancel, but by anyone above the handoff or an admin, and always with a reason."""

    verb: Literal["revoke"]
    reason: Text


# Actions, and the guards that take them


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

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.calls,)

    def require_fitting(self, content: object) -> None:
        require_calls(content, self.count)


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


COMMANDS: dict[str, type[Command]] = {
    verb: kind
    for kind in (
        *(Enrol, Amend, RevokeIdentity, RevokeKey, SetPolicy, SetTemplate, ReportChange),
        *(IssueGrant, Renew, TopUp, RevokeGrant),
        *(Create, Revise, Approve, Advance, Complete, Verify, Decline, Reject, Cancel, Revoke),
        *(Appoint, Heartbeat, Report, Reserve, ApproveAction, DenyAction, Redeem, Settle),
    )
    for verb in get_args(kind.model_fields["verb"].annotation)
}


def parse_command(data: Any) -> Command:
    verb = str(data.get("verb")) if isinstance(data, dict) else ""
    if verb not in COMMANDS:
        raise InvalidInput(f"verb: {quoted(verb)} is not one of {', '.join(COMMANDS)}")
    return COMMANDS[verb].of(data)
