"""The fields that a workflow reads from a signal. Activities check the signature and the rest."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field
from temporalio.common import RawValue

from ..activities.intake import PAYLOAD_BYTES, pack_signal
from ..activities.results import Snapshot
from ..core.base import limits
from ..core.base.model import Name, Reply
from .encryption import is_encrypted


class _Envelope(Reply):
    payload: str


class _Signed(Reply):
    envelope: _Envelope


class _Request(Reply):
    commands: Annotated[
        list[_Signed], Field(min_length=1, max_length=limits.COMMANDS_PER_REQUEST, fail_fast=True)
    ]


class Command(Reply):
    verb: Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]
    signer: Name
    digest: str | None = None
    version: int | None = None

    def is_for(self, handoff: Snapshot | None) -> bool:
        """Return whether the command was signed for the handoff's current digest and version."""
        if handoff is None or self.verb == "create":
            return handoff is None and self.verb == "create"
        if self.version is None:  # a cancel, a revocation and an action name none
            return True
        return (self.digest, self.version) == (handoff.digest, handoff.version)


@dataclass(frozen=True)
class Signal:
    raw: RawValue
    commands: tuple[Command, ...]
    """Empty if the signal is encrypted under a key that this worker lacks."""

    @classmethod
    def read(cls, given: RawValue, name: str | None) -> Self | None:
        """Parse a signal. Return None if it is malformed, so that it costs no activity."""
        if len(given.payload.data) > PAYLOAD_BYTES:
            return None
        raw = pack_signal(given, name)
        if is_encrypted(given.payload):
            return cls(raw, ())
        try:
            signed = _Request.model_validate_json(raw.payload.data).commands
            payloads = (b64decode(each.envelope.payload) for each in signed)
            return cls(raw, tuple(map(Command.model_validate_json, payloads)))
        except ValueError:
            return None

    def is_for(self, handoff: Snapshot | None) -> bool:
        """Return whether any command matches, since the ones before it may be repeats."""
        return any(each.is_for(handoff) for each in self.commands)

    def __str__(self) -> str:
        if not self.commands:
            return "a signal under an unknown key"
        verbs = "+".join(dict.fromkeys(each.verb for each in self.commands))
        return f"{verbs[:100]} by {self.commands[0].signer}"
