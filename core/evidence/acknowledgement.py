"""The service's signed statement that it accepted a command, kept to detect omissions."""

from collections.abc import Iterable, Sequence

from ..base.model import Digest, Frozen, Label, LinkId, Name
from ..crypto.envelope import Envelope, PayloadType, verify_from_service
from ..identity.service_keys import ServiceKeys
from ..protocol.batch import Submission
from ..protocol.commands import LinkCommand, Proposal
from ..protocol.outcomes import Outcome
from .bundle import Entry


class Acknowledged(Frozen):
    verb: str
    key: Label
    command: Digest
    """The command's digest. For a repeat, that of the one that first used the idempotency key."""
    subject: str
    under: LinkId | None = None
    head: Digest
    """The hash of the last event that it caused."""

    def __str__(self) -> str:
        return f"the {self.verb} of {self.subject}"

    def matches_entry(self, signer: str, entry: Entry) -> bool:
        """Check that the entry is this command, so the service cannot cite another event."""
        first = entry.events[0]
        stated = Submission.of(entry.command, None).command if entry.command else self
        return (first.actor, first.command, first.subject, stated.verb, stated.key) == (
            (signer, self.command, self.subject, self.verb, self.key)
        )


class Acknowledgement(Frozen):
    tenant: Name
    signer: Name
    commands: tuple[Acknowledged, ...]


def acknowledgement_of(
    submissions: Sequence[Submission], outcomes: Iterable[Outcome]
) -> Acknowledgement | None:
    """Build what the service must sign. The client computes the same from what it sent."""
    accepted = []
    for submission, outcome in zip(submissions, outcomes, strict=False):
        command = submission.command
        if outcome.head and command.verb != "heartbeat":
            digest = outcome.command if outcome.repeat else submission.digest
            under = command.link if isinstance(command, LinkCommand) else None
            under = command.packet.parent.id if isinstance(command, Proposal) else under
            under = under if digest == submission.digest else None  # a retry may name another
            named = {"verb": command.verb, "key": command.key, "subject": command.subject}
            accepted.append(Acknowledged(**named, command=digest, under=under, head=outcome.head))
    first = submissions[0].command
    stated = Acknowledgement(tenant=first.tenant, signer=first.signer, commands=accepted)
    return stated if accepted else None


def open_acknowledgement(
    envelope: Envelope, tenant: str, known: Iterable[ServiceKeys]
) -> Acknowledgement:
    keys = (each.log_key for each in known)
    return verify_from_service(envelope, PayloadType.ACKNOWLEDGEMENT, Acknowledgement, keys, tenant)
