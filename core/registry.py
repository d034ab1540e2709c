"""What a tenant holds besides handoffs: identities, grants and the policy."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from .authority import Authority
from .errors import InvalidInput
from .keys import PublicKey
from .model import Digest, Frozen, GrantId, Name, Positive, Reply, digest_of


class Kind(StrEnum):
    PERSON = "person"
    AGENT = "agent"


class Role(StrEnum):
    ADMIN = "admin"
    APPROVER = "approver"
    AUDITOR = "auditor"
    OPERATOR = "operator"


class Identity(Frozen):
    name: Name
    kind: Kind
    roles: Annotated[tuple[Role, ...], AfterValidator(lambda roles: tuple(sorted(set(roles))))] = ()
    keys: Annotated[tuple[PublicKey, ...], Field(min_length=1, max_length=8)]

    @model_validator(mode="after")
    def _only_people_decide(self) -> Self:
        if self.kind is Kind.AGENT and {Role.ADMIN, Role.APPROVER} & set(self.roles):
            raise InvalidInput("an agent cannot be an admin or an approver; only a person can")
        return self


class Link(Frozen):
    """Names a parent, and pins its exact terms."""

    id: GrantId
    digest: Digest


class GrantTerms(Frozen):
    holder: Name
    authority: Authority
    parent: Link | None = None
    """Left out of a root grant, which only an admin signs."""


class Grant(Reply):
    """Standing authority given to an identity."""

    id: GrantId
    digest: Digest
    issuer: Name
    principal: Name
    """The person at the top of the chain."""
    terms: GrantTerms

    @property
    def link(self) -> Link:
        return Link(id=self.id, digest=self.digest)


class Policy(Frozen):
    """The tenant's rule: one approver for each handoff, who is neither sender nor receiver."""

    version: Positive
    approvals: Literal[1]

    @property
    def digest(self) -> str:
        return digest_of(self)


def default_policy() -> Policy:
    return Policy(version=1, approvals=1)
