"""The terms of one handoff, as they are signed and as a sender writes them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from .attachments import Attachment
from .authority import Authority, AuthorityDraft
from .model import Digest, Frozen, GrantId, InvalidField, Label, Name, Text, explained
from .registry import Grant, Link
from .times import LONGEST_SECONDS, Duration, Instant, When, spoken
from .written import Written

Seconds = Annotated[int, Field(strict=True, ge=1, le=LONGEST_SECONDS)]
_A_DAY = 86_400


class Packet(Frozen):
    schema_version: Literal[1]
    work: Label
    parent: Link
    sender: Name
    receiver: Name
    goal: Text
    authority: Authority
    context: Digest | None = None
    verifier: Name | None = None
    """Who may verify the result, besides the sender."""
    deadline: Instant | None = None
    """When the work must be complete, if that is before the authority expires."""
    verify_within: Seconds = _A_DAY

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.receiver == self.sender:
            raise InvalidField(("receiver",), "must be someone other than the sender")
        if self.receiver == self.verifier:
            raise InvalidField(("verifier",), "the receiver cannot verify its own work")
        if self.due > self.authority.expires:
            expiry = spoken(self.authority.expires)
            raise InvalidField(("deadline",), f"is after the authority expires, at {expiry}")
        return self

    @property
    def due(self) -> datetime:
        return self.deadline or self.authority.expires


class Durations(Frozen):
    """The durations from which a command's times were worked out.

    They stand in for those times when a repeat is compared, since a caller that runs again
    later means the same "two hours".
    """

    expires: Seconds | None = None
    deadline: Seconds | None = None

    @classmethod
    def among(cls, **times: datetime | timedelta | None) -> Self | None:
        spans = {k: int(v.total_seconds()) for k, v in times.items() if isinstance(v, timedelta)}
        return cls(**spans) if spans else None


@dataclass(frozen=True)
class Terms:
    """A draft made ready to sign."""

    packet: Packet
    durations: Durations | None
    attachments: tuple[Attachment, ...]


class PacketDraft(Written):
    """A packet file. Only receiver, goal and authority are needed."""

    model_config = ConfigDict(allow_inf_nan=False)

    sender: Name | None = None
    receiver: Name
    goal: Text
    authority: AuthorityDraft
    context: JsonValue = None
    verifier: Name | None = None
    deadline: When | None = None
    verify_within: Duration = timedelta(seconds=_A_DAY)
    work: Label | None = None
    parent: GrantId | None = None

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {"from": "sender", "to": "receiver"}

    def at(self, now: datetime, parent: Grant, work: str) -> Terms:
        """The terms at `now`, under `parent`. `work` serves where the draft names none."""
        authority = self.authority.at(now, parent.terms.authority)
        deadline = self.deadline
        if isinstance(deadline, timedelta):
            deadline = now + deadline
            if deadline <= self.authority.at(now).expires:  # it fitted before any shortening
                deadline = min(deadline, authority.expires)
        attachments = () if self.context is None else (Attachment.salted(self.context),)
        with explained():
            packet = Packet(
                schema_version=1,
                work=self.work or work,
                parent=parent.link,
                sender=self.sender or parent.terms.holder,
                receiver=self.receiver,
                goal=self.goal,
                authority=authority,
                context=attachments[0].digest if attachments else None,
                verifier=self.verifier,
                deadline=deadline,
                verify_within=int(self.verify_within.total_seconds()),
            )
        durations = Durations.among(expires=self.authority.expires, deadline=self.deadline)
        return Terms(packet, durations, attachments)
