"""Events: the facts that commands and timers cause, each linked to the one before by its hash."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from .model import Digest, Frozen, Name, Positive, Text, digest_of
from .packet import Packet
from .registry import GrantTerms, Identity, Policy
from .times import Instant

RULES_VERSION: Literal[1] = 1


class Enrolled(Frozen):
    type: Literal["enrolled"]
    identity: Identity


class Granted(Frozen):
    type: Literal["granted"]
    terms: GrantTerms
    principal: Name


class PolicySet(Frozen):
    type: Literal["policy_set"]
    policy: Policy


class Created(Frozen):
    type: Literal["created"]
    packet: Packet
    principal: Name
    policy: Digest
    hold: bool = False


class Revised(Frozen):
    type: Literal["revised"]
    packet: Packet
    policy: Digest


class Completed(Frozen):
    type: Literal["completed"]
    output: Digest
    evidence: tuple[Digest, ...] = ()


class Moved(Frozen):
    """A change of state that brings nothing else with it. It is named for the new state."""

    type: Literal[
        "approved",
        "offered",
        "claimed",
        "accepted",
        "started",
        "verified",
        "changes_requested",
        "rejected",
        "denied",
        "cancelled",
        "expired",
        "failed",
    ]
    reason: Text | None = None


Fact = Enrolled | Granted | PolicySet | Created | Revised | Completed | Moved


class Event(Frozen):
    tenant: Name
    subject: str
    """A handoff's or a grant's id, `identity:NAME`, or `policy`."""
    number: Positive
    previous: Digest | None = None
    """The hash of the subject's event before this one."""
    version: Positive
    at: Instant
    """By the service's clock."""
    rules: Literal[1]
    actor: Name | None = None
    """Left out where the service acted by itself: on a timer, or to offer after an approval."""
    command: Digest | None = None
    attachments: Literal["intact"] | None = None
    """The service's verdict on the command's attachments, if it had any."""
    fact: Annotated[Fact, Field(discriminator="type")]

    @cached_property
    def hash(self) -> str:
        return digest_of(self)
