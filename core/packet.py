"""The terms of one handoff, as they are signed and as a sender writes them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, JsonValue, ValidationInfo, field_validator, model_validator

from .attachments import Attachment
from .authority import Authority, AuthorityDraft, Budget, Rule
from .authority.model import NamePatterns
from .chains import Holding
from .model import Digest, Frozen, InvalidField, Label, LinkId, Name, Text, explained
from .policy import Matter
from .registry import Link
from .templates import Template, TemplateChoice, TemplateUse
from .times import Duration, Instant, Seconds, When, spoken
from .written import Count, OneOrMany, Written

_A_DAY = 86_400


class Packet(Frozen):
    schema_version: Literal[1]
    work: Label
    parent: Link
    sender: Name
    receiver: Name
    goal: Text
    reason: Text | None = None
    """Why the work goes to this receiver. A policy can match on it."""
    mode: Literal["delegation"] = "delegation"
    authority: Authority
    template: TemplateUse | None = None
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

    @property
    def matter(self) -> Matter:
        return Matter.handoff(self.sender, self.receiver, self.reason, self.mode, self.authority)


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


class Narrowing(Written):
    """Those keys of an authority that take the place of a template's."""

    allow: Annotated[tuple[Rule, ...], OneOrMany] | None = None
    deny: NamePatterns = ()
    budget: Budget | None = None
    expires: When | None = None
    depth: Count | None = None

    def of_draft(self, draft: AuthorityDraft) -> AuthorityDraft:
        given = {key: value for key, value in self if value is not None}
        budget = dict(draft.budget or {}) | {k: v for k, v in self.budget or () if v is not None}
        merged = {"deny": (*draft.deny, *self.deny), "budget": budget or None}
        return AuthorityDraft.of(dict(draft) | given | merged)


class PacketDraft(Written):
    """A packet file. Only receiver, goal, and an authority or a template are needed."""

    model_config = ConfigDict(allow_inf_nan=False)

    sender: Name | None = None
    receiver: Name
    goal: Text
    reason: Text | None = None
    template: TemplateChoice | None = None
    authority: AuthorityDraft | Narrowing | None = None
    context: JsonValue = None
    verifier: Name | None = None
    deadline: When | None = None
    verify_within: Duration = timedelta(seconds=_A_DAY)
    work: Label | None = None
    parent: LinkId | None = None

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {"from": "sender", "to": "receiver"}

    @field_validator("authority", mode="plain")
    @classmethod
    def _whole_unless_it_narrows(cls, value: Any, info: ValidationInfo) -> Any:
        given = dict(value) if isinstance(value, AuthorityDraft | Narrowing) else value
        narrows = info.data.get("template", True)  # it is missing if it had a fault of its own
        return (Narrowing if narrows else AuthorityDraft).model_validate(given)

    @model_validator(mode="after")
    def _has_an_authority(self) -> Self:
        if self.authority is None and self.template is None:
            raise InvalidField(("authority",), "is required, unless there is a template")
        return self

    def wanted(self, template: Template | None = None) -> AuthorityDraft:
        """The authority asked for. `template` is the one that the draft names, if it does."""
        if isinstance(self.authority, AuthorityDraft):
            return self.authority
        if not (template and self.template):
            raise ValueError("the draft's template was not looked up")
        return (self.authority or Narrowing()).of_draft(template.fill(self.template.values))

    def at(
        self, now: datetime, parent: Holding, work: str, template: Template | None = None
    ) -> Terms:
        """The terms at `now`, under `parent`. `work` serves where neither names one."""
        wanted = self.wanted(template)
        authority = wanted.at(now, parent.authority)
        deadline = self.deadline
        if isinstance(deadline, timedelta):
            deadline = now + deadline
            if deadline <= wanted.at(now).expires:  # it fitted before any shortening
                deadline = min(deadline, authority.expires)
        attachments = () if self.context is None else (Attachment.salted(self.context),)
        with explained():
            packet = Packet(
                schema_version=1,
                work=self.work or parent.work or work,
                parent=parent.link,
                sender=self.sender or parent.holder,
                receiver=self.receiver,
                goal=self.goal,
                reason=self.reason,
                authority=authority,
                template=self.template.of_template(template)
                if self.template and template
                else None,
                context=attachments[0].digest if attachments else None,
                verifier=self.verifier,
                deadline=deadline,
                verify_within=int(self.verify_within.total_seconds()),
            )
        durations = Durations.among(expires=wanted.expires, deadline=self.deadline)
        return Terms(packet, durations, attachments)
