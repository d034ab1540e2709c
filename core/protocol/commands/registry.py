"""Commands on identities, keys, grants, the policy, templates and sources."""

from typing import Literal, Self

from pydantic import JsonValue, model_validator

from ...authority import Budget
from ...authority.templates import Template
from ...base.ids import (
    SERVICE,
    destination_subject,
    erasure_subject,
    grant_id,
    identity_subject,
    invitation_subject,
    policy_subject,
    source_subject,
    template_subject,
)
from ...base.model import ActionId, Digest, GrantId, HandoffId, Name, Text
from ...base.times import Instant, Seconds
from ...crypto.keys import KeyId, PublicKey
from ...identity.destinations import Destination, Target
from ...identity.members import Devices, GrantTerms, Groups, Identity, Newcomer, Roles
from ...identity.service_keys import ServiceKeys
from ...policy import Policy
from ...terms.contract import Reference
from ..packet import Durations
from .base import Command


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
    add_groups: Groups = ()
    drop_groups: Groups = ()
    add_devices: Devices = ()
    drop_devices: Devices = ()


class RevokeIdentity(IdentityCommand):
    verb: Literal["revoke_identity"]
    reason: Text


class RevokeKey(IdentityCommand):
    verb: Literal["revoke_key"]
    public_key: KeyId
    reason: Text
    since: Instant | None = None
    """When the key may first have been compromised. What it signed earlier stays valid."""


class Rotate(IdentityCommand):
    verb: Literal["rotate"]
    replaces: KeyId
    public_key: PublicKey
    overlap: Seconds | None = None
    """How long the old key can still sign, so that running work can finish."""


class Invite(IdentityCommand):
    """Give an identity a temporary key, whose only use is to rotate to a key made elsewhere."""

    verb: Literal["invite"]
    public_key: PublicKey
    newcomer: Newcomer | None = None
    replacing: bool = False
    """Whether to revoke all of the identity's existing keys from that moment."""


class Uninvite(Command):
    """Withdraw every open invitation link and code for a name, which need not be enrolled."""

    verb: Literal["uninvite"]
    name: Name

    @property
    def subject(self) -> str:
        return invitation_subject(self.name)


class RotateService(Command):
    verb: Literal["rotate_service"]
    keys: ServiceKeys

    @property
    def subject(self) -> str:
        return SERVICE


class Erase(Command):
    """Erase the attachments of one action, or of an ended handoff or a grant and its actions."""

    verb: Literal["erase"]
    handoff: HandoffId | None = None
    grant: GrantId | None = None
    action: ActionId | None = None
    reason: Text

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if [self.handoff, self.grant, self.action].count(None) != 2:
            raise ValueError("name exactly one of handoff, grant and action")
        return self

    @property
    def target(self) -> str:
        return self.handoff or self.grant or self.action or ""

    @property
    def subject(self) -> str:
        return erasure_subject(self.target)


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
    """A source's report that it has a new revision."""

    verb: Literal["report_change"]
    source: Reference
    revision: Reference

    @property
    def subject(self) -> str:
        return source_subject(self.source)


class SetDestination(Command):
    verb: Literal["set_destination"]
    destination: Destination
    target: Digest
    """The digest of an attachment with the address and secret, which stay out of the log."""

    @property
    def subject(self) -> str:
        return destination_subject(self.destination.name)

    @property
    def attached(self) -> tuple[str, ...]:
        return (self.target,)

    def require_valid_attachment(self, content: JsonValue) -> None:
        Target.of(content).require_valid_for(self.destination.kind)


class RemoveDestination(Command):
    verb: Literal["remove_destination"]
    name: Name

    @property
    def subject(self) -> str:
        return destination_subject(self.name)
