"""Identities and grants, as they are signed."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..authority import Authority
from ..base import limits
from ..base.errors import InvalidInput
from ..base.ids import is_grant
from ..base.lenient import AsSet, OneOrMany
from ..base.model import Digest, Frozen, InvalidField, LinkId, Name, Reply
from ..base.times import Instant
from ..crypto.keys import KeyId, PublicKey
from ..crypto.quotes import Device


class Kind(StrEnum):
    PERSON = "person"
    AGENT = "agent"


class Role(StrEnum):
    ADMIN = "admin"
    APPROVER = "approver"
    AUDITOR = "auditor"
    OPERATOR = "operator"
    TOOL_SERVER = "tool-server"


Roles = Annotated[tuple[Role, ...], OneOrMany, AsSet]
Groups = Annotated[tuple[Name, ...], Field(max_length=limits.GROUPS), OneOrMany, AsSet]
Devices = Annotated[tuple[Device, ...], Field(max_length=limits.DEVICES), OneOrMany, AsSet]
Members = Annotated[tuple[Name, ...], Field(max_length=limits.GROUP_MEMBERS + 1), AsSet]
"""Accepts one more than the limit, so that the rules can refuse it with a clear message."""


def require_roles_allowed(kind: Kind, roles: Iterable[Role]) -> None:
    if kind is Kind.AGENT and {Role.ADMIN, Role.APPROVER} & set(roles):
        raise InvalidInput("an agent cannot be an admin or an approver; only a person can")


class Identity(Frozen):
    name: Name
    kind: Kind
    roles: Roles = ()
    groups: Groups = ()
    keys: Annotated[tuple[PublicKey, ...], Field(min_length=1, max_length=8)]

    @model_validator(mode="after")
    def _only_people_decide(self) -> Self:
        require_roles_allowed(self.kind, self.roles)
        return self


class Newcomer(Frozen):
    """The identity that an invitation enrols, if the name is new."""

    kind: Kind
    roles: Roles = ()
    groups: Groups = ()
    login: Digest | None = None
    """The digest of the provider's issuer and subject, for a person who joins by a login."""


class Member(Reply):
    """The current state of an enrolled identity."""

    name: Name
    kind: Kind
    roles: Roles = ()
    groups: Groups = ()
    keys: tuple[PublicKey, ...]
    revoked: bool = False
    revoked_keys: tuple[KeyId, ...] = ()
    disowned: dict[KeyId, Instant] = {}
    """The keys that were revoked as of a stated time, with that time."""
    retired: dict[KeyId, Instant] = {}
    """When each replaced key stops being able to sign. Its earlier signatures stay valid."""
    self_signed: tuple[KeyId, ...] = ()
    """The keys that no admin vouches for, only the member's own earlier key or a login."""
    invitations: dict[KeyId, KeyId | None] = {}
    """Each invitation key, with the key that replaced it."""
    invited_until: dict[KeyId, Instant] = {}
    """The expiry of each invitation that took effect before it was used."""
    devices: Devices = ()
    login: Digest | None = None
    """Set if its roles and groups come from a login provider, in a statement the service signed."""

    @property
    def is_admin(self) -> bool:
        return Role.ADMIN in self.roles

    @property
    def current_keys(self) -> list[str]:
        ended = {*self.revoked_keys, *self.retired, *self.invitations}
        return [key.id for key in self.keys if key.id not in ended]

    @property
    def browser_keys(self) -> list[str]:
        """The keys enrolled by a sign-in link. Only `handoff join` can make a composite key."""
        invited = self.invitations.values()
        return [key.id for key in self.keys if key.id in invited and not key.is_post_quantum]

    def usable_keys_at(self, now: datetime) -> list[str]:
        """Return the keys that can sign at `now`, including in the overlap after a rotation."""
        ids = (key.id for key in self.keys if key.id not in self.invitations)
        usable = filter(self.may_sign_with, ids)
        return [each for each in usable if each not in self.retired or now < self.retired[each]]

    def key(self, key_id: str) -> PublicKey:
        return next(key for key in self.keys if key.id == key_id)

    def may_sign_with(self, key: str) -> bool:
        return not self.revoked and key not in self.revoked_keys


class Link(Frozen):
    """A reference to a grant or a handoff that pins its exact terms."""

    id: LinkId
    digest: Digest


class GrantTerms(Frozen):
    holder: Name
    authority: Authority
    parent: Link | None = None
    """Left out of a root grant, which only an admin signs."""

    @model_validator(mode="after")
    def _parent_is_a_grant(self) -> Self:
        # Otherwise a receiver could pass its authority on with no approval.
        if self.parent and not is_grant(self.parent.id):
            raise InvalidField(("parent",), "must be a grant; under a handoff, create a handoff")
        return self
