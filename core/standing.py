"""The standing: all that a decision needs to know from outside the handoff itself."""

from datetime import datetime
from typing import Self

from .batch import Batch
from .commands import Enrol, IssueGrant, Proposal
from .model import Frozen
from .outcomes import Outcome
from .registry import Grant, Identity, Kind, Policy
from .times import Instant


class Inquiry(Frozen):
    """What must be looked up to decide a batch."""

    tenant: str
    signer: str
    commands: tuple[str, ...]
    keys: tuple[str, ...]
    names: tuple[str, ...]
    public_keys: tuple[str, ...]
    parent: str | None

    @classmethod
    def about(cls, batch: Batch) -> Self:
        names: list[str | None] = []
        public_keys: list[str] = []
        parents = []
        for submission in batch.submissions:
            match submission.command:
                case Proposal(packet=packet):
                    names += [packet.receiver, packet.verifier]
                    parents.append(packet.parent)
                case IssueGrant(terms=terms):
                    names.append(terms.holder)
                    parents += [terms.parent] if terms.parent else []
                case Enrol(identity=identity):
                    names.append(identity.name)
                    public_keys += [key.id for key in identity.keys]
        return cls(
            tenant=batch.first.tenant,
            signer=batch.first.signer,
            commands=tuple(each.digest for each in batch.submissions),
            keys=tuple(each.command.key for each in batch.submissions),
            names=tuple(filter(None, names)),
            public_keys=tuple(public_keys),
            parent=parents[0].id if parents else None,  # a handoff's parent never changes
        )


class UsedKey(Frozen):
    fingerprint: str
    outcome: Outcome


class Standing(Frozen):
    as_of: Instant
    """When it was read. A commit reads it afresh, and so enforces a command's validity."""
    signer: Identity | None
    policy: Policy | None = None
    parent: Grant | None = None
    members: dict[str, Kind] = {}
    """The identities that were asked about; and some others, to suggest, if one is unknown."""
    key_holder: str | None = None
    """Who already has one of the public keys that were asked about."""
    used_keys: dict[str, UsedKey] = {}
    """By idempotency key."""
    answered: dict[str, Outcome] = {}
    """Refusals and repeats, by the command's digest."""

    @classmethod
    def of_founder(cls, founder: Identity, now: datetime) -> Self:
        """The first admin enrols itself. Only the trust file can vouch for its key."""
        return cls(as_of=now, signer=founder)
