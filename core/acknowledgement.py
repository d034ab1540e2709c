"""The service's signed word that it accepted a command. Its signer keeps it against omissions."""

from collections.abc import Iterable

from .batch import Batch
from .commands import LinkCommand, Proposal
from .envelope import Envelope, PayloadType, from_service, sign
from .keys import SigningKey
from .model import Digest, Frozen, LinkId, Name
from .outcomes import Outcome
from .service_keys import ServiceKeys

UNACKNOWLEDGED = ("heartbeat",)


class Acknowledged(Frozen):
    verb: str
    command: Digest
    subject: str
    under: LinkId | None = None
    head: Digest
    """The hash of the last event that it caused."""

    def __str__(self) -> str:
        return f"the {self.verb} of {self.subject}"


class Acknowledgement(Frozen):
    tenant: Name
    signer: Name
    commands: tuple[Acknowledged, ...]


def acknowledge(batch: Batch, outcomes: Iterable[Outcome], log_key: SigningKey) -> Envelope | None:
    accepted = []
    for submission, outcome in zip(batch.submissions, outcomes, strict=True):
        command = submission.command
        if outcome.head and command.verb not in UNACKNOWLEDGED:
            under = command.link if isinstance(command, LinkCommand) else None
            under = command.packet.parent.id if isinstance(command, Proposal) else under
            named = outcome.model_dump(include={"verb", "command", "subject", "head"})
            first_time = outcome.command == submission.digest  # a retry may name another link
            accepted.append(Acknowledged(**named, under=under if first_time else None))
    said = Acknowledgement(tenant=batch.first.tenant, signer=batch.first.signer, commands=accepted)
    return sign(PayloadType.ACKNOWLEDGEMENT, said, log_key) if accepted else None


def open_acknowledgement(
    envelope: Envelope, tenant: str, known: Iterable[ServiceKeys]
) -> Acknowledgement:
    keys = (each.log_key for each in known)
    return from_service(envelope, PayloadType.ACKNOWLEDGEMENT, Acknowledgement, keys, tenant)
