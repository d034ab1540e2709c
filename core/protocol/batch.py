"""Requests of signed commands, as sent and as parsed. Nothing here checks a signature."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from ..base import limits
from ..base.encoding import canonical, digest, parse_json
from ..base.errors import InvalidInput
from ..base.model import Frozen
from ..crypto.attachments import Attachment
from ..crypto.envelope import Envelope, PayloadType, unverified
from ..redaction.filter import require_no_secret
from ..terms.context import describe_secrets
from .commands import (
    ActionCommand,
    Command,
    HandoffCommand,
    Proposal,
    Relay,
    Reserve,
    Revise,
    Revoke,
    parse_command,
)

_FREE_TEXT = {"packet", "terms", "reason", "source", "revision", "policy", "template", "model"}


class SignedCommand(Frozen):
    envelope: Envelope
    attachments: Annotated[
        tuple[Attachment, ...], Field(max_length=limits.EVIDENCE_ITEMS + 2, fail_fast=True)
    ] = ()


class Request(Frozen):
    """One signer's commands for one handoff, or for actions under one link, applied in order."""

    commands: Annotated[
        tuple[SignedCommand, ...],
        Field(min_length=1, max_length=limits.COMMANDS_PER_REQUEST, fail_fast=True),
    ]

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for each in self.commands for attachment in each.attachments]

    @property
    def size(self) -> int:
        """The total size of its payloads and attachments, in bytes."""
        signed = sum(each.envelope.payload_size for each in self.commands)
        return signed + sum(each.size for each in self.attachments)


@dataclass(frozen=True)
class Submission:
    """A well-formed command whose signature has not been checked."""

    command: Command
    digest: str
    envelope: Envelope
    attachments: tuple[Attachment, ...] | None
    """None if they are not checked: in a bundle, or for a command that is already decided."""

    @classmethod
    def of(cls, envelope: Envelope, attachments: tuple[Attachment, ...] | None) -> "Submission":
        command = unverified(envelope, PayloadType.COMMAND, parse_command)
        return cls(command, envelope.digest, envelope, attachments)

    @property
    def manifest(self) -> dict[str, str] | None:
        """Map each attachment's digest to its content's digest. This is costly, so call it late."""
        if self.attachments is None:
            return None
        return {each.digest: each.content_digest for each in self.attachments}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the command's meaning, without the fields that differ when a caller reruns.

        It consists of two digests. Erasure drops the second, which covers the attachments' content.
        """
        meaning = self.command.plain()
        for volatile in ("signer_key", "valid_until", "rules", "version", "claim", "quote"):
            meaning.pop(volatile, None)
        if isinstance(self.command, Revise):
            del meaning["digest"]  # it names the replaced packet, which a rerun no longer sees
        terms = meaning.get("packet") or meaning.get("terms") or meaning
        if isinstance(self.command, Reserve):
            # A retry may come under another handoff, and must still find the first payment.
            del meaning["link"]
            if terms.pop("fingerprint", None):
                terms.pop("identity", None)  # both are salted by link; the guard compares them
            for setting in ("checked", "timeout", "settle_within"):
                terms.pop(setting, None)
        if isinstance(self.command, Proposal):
            # A rerun has a new trace and run id, and reads its facts again.
            for volatile in ("trace", "run"):
                terms.pop(volatile, None)
            for fact in terms.get("facts", ()):
                fact.pop("read_at", None)
        for computed in list(meaning.get("durations", ())):
            terms.pop(computed, None)
            terms.get("authority", {}).pop(computed, None)
        contents = self.manifest or {}
        bare = digest(canonical(_unsalted(meaning, dict.fromkeys(contents, ""))))
        whole = digest(canonical(_unsalted(meaning, contents))) if contents else bare
        return f"{bare} {whole}"


@dataclass(frozen=True)
class Batch:
    submissions: tuple[Submission, ...]

    @property
    def first(self) -> Command:
        """The first command. The whole batch shares its tenant, signer and routing key."""
        return self.submissions[0].command

    @property
    def commands(self) -> list[Command]:
        return [each.command for each in self.submissions]

    @property
    def verbs(self) -> str:
        """The name of the Temporal signal for the batch, such as `claim` or `accept+start`."""
        return "+".join(dict.fromkeys(each.verb for each in self.commands))

    @property
    def needs_workflow(self) -> bool:
        """False for actions, which change no handoff, and revocations, which need no Temporal."""
        return any(
            isinstance(it, HandoffCommand) and not isinstance(it, Revoke) for it in self.commands
        )

    @property
    def has_content(self) -> bool:
        """Whether it has attachments or free text, which are checked before taking any lock."""
        return any(each.attached or each.model_fields_set & _FREE_TEXT for each in self.commands)

    @property
    def without_attachments(self) -> Request:
        return Request(commands=[SignedCommand(envelope=it.envelope) for it in self.submissions])

    @property
    def request(self) -> Request:
        commands = tuple(
            SignedCommand(envelope=each.envelope, attachments=each.attachments or ())
            for each in self.submissions
        )
        return Request(commands=commands)


def read_batch(source: bytes) -> Batch:
    limits.within_bytes("the request", len(source), limits.REQUEST_BYTES)
    return parse_request(Request.of(parse_json(source)))


def require_within_limits(request: Request) -> None:
    """Check the total sizes, so that an accepted request fits in one Temporal payload."""
    signed = sum(each.envelope.payload_size for each in request.commands)
    limits.within_bytes("the signed command", signed, limits.COMMAND_BYTES)
    attached = sum(attachment.size for attachment in request.attachments)
    limits.within_bytes("the attachments", attached, limits.ATTACHMENT_BYTES)


def parse_request(request: Request) -> Batch:
    require_within_limits(request)
    submissions = tuple(Submission.of(each.envelope, each.attachments) for each in request.commands)
    commands = [each.command for each in submissions]
    if len({(each.tenant, each.signer, each.routing_key) for each in commands}) > 1:
        raise InvalidInput("commands in one request need one signer and one handoff")
    if len(commands) > 1 and not any(
        all(isinstance(each, kind) for each in commands) for kind in (HandoffCommand, ActionCommand)
    ):
        raise InvalidInput("only a handoff's commands, or only actions, may share a request")
    if sum(isinstance(each, Proposal) for each in commands) > 1:
        raise InvalidInput("a request may hold only one packet")
    if len({each.key for each in commands}) < len(commands):
        raise InvalidInput("each command needs an idempotency key of its own")
    for each in submissions:
        for attachment in each.attachments or ():
            each.command.require_valid_attachment(attachment.content)
    return Batch(submissions)


def require_no_secrets(batch: Batch) -> None:
    """Scan for secrets, which a sender may not have filtered. Slow, so authenticate first."""
    for each in batch.submissions:
        command = each.command
        if command.verb == "resolve":  # it repeats a stored packet, which an older filter passed
            continue
        require_no_secret(command.model_dump(mode="json", include=_FREE_TEXT))
        what = "message" if isinstance(command, Relay) else "context"
        for attachment in (each.attachments or ()) if isinstance(command, Proposal | Relay) else ():
            if found := next(describe_secrets(what, attachment.content), None):
                raise InvalidInput(f"{found}; leave that out")


def _unsalted(value: Any, contents: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _unsalted(inner, contents) for key, inner in value.items()}
    if isinstance(value, list):
        return [_unsalted(inner, contents) for inner in value]
    return contents.get(value, value)
