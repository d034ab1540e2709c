"""What a packet says about the work itself, apart from its parties and its authority."""

import hashlib
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..authority.names import name
from ..base import limits
from ..base.errors import InvalidInput
from ..base.lenient import AsText, Count, Lenient, NoBlanks, OmitIfNone, OneOrMany, Shorthand, fold
from ..base.model import Digest, Frozen, InvalidField, Label, Name, Text
from ..base.text import quoted, visible
from ..base.times import Duration, Instant
from .schemas import SchemaText

Mode = Literal["delegation", "transfer"]
Until = Annotated[
    Literal["handed_back"],
    BeforeValidator(lambda value: "handed_back" if fold(str(value)) == "handedback" else value),
]

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def _reference(text: str) -> str:
    text = text.strip()
    if not 0 < len(text) <= 500 or visible(text) != text:
        raise InvalidInput("must be 1 to 500 characters, none of them invisible")
    return text


def _traceparent(text: str) -> str:
    if not _TRACEPARENT.fullmatch(header := text.strip().lower()):
        raise InvalidInput(f"{quoted(text)} is not a W3C traceparent: 00-TRACE_ID-PARENT_ID-FLAGS")
    return header


Reference = Annotated[str, AsText, AfterValidator(_reference)]
DataClass = Annotated[Reference, AfterValidator(name)]
Few = Field(max_length=limits.CONTRACT_ITEMS)
Sentences = Annotated[tuple[Text, ...], Few, OneOrMany]


class Trace(Shorthand):
    """W3C trace context."""

    traceparent: Annotated[str, AfterValidator(_traceparent)]
    tracestate: Annotated[str, Field(pattern=r"^[ -~]{1,512}$")] | None = None

    @property
    def id(self) -> str:
        return self.traceparent[3:35]

    @classmethod
    def child_of(cls, above: "Trace | None", seed: str) -> Self:
        """Derive a span from the seed, in the parent's trace or in a new one."""
        digits = hashlib.sha256(seed.encode()).hexdigest()
        trace, flags = (above.id, above.traceparent[-2:]) if above else (digits[:32], "00")
        state = above.tracestate if above else None
        return cls(traceparent=f"00-{trace}-{digits[32:48]}-{flags}", tracestate=state)


class KnownFact(Shorthand):
    """A fact that the work depends on. Its status is only what the sender asserts."""

    claim: Text
    source: Reference | None = None
    revision: Reference | None = None
    read_at: Instant | None = None
    max_age: Duration | None = None
    status: Literal["unverified", "verified", "missing", "disputed"] = "unverified"

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {"sourceref": "source"}

    @model_validator(mode="after")
    def _can_go_stale(self) -> Self:
        if self.max_age and not self.read_at:
            raise InvalidField(("max_age",), "needs read_at, the time from which it counts")
        if self.revision and not self.source:
            raise InvalidField(("revision",), "needs the source that it is a revision of")
        return self

    @property
    def lacks_provenance(self) -> bool:
        return self.source is None and self.status != "missing"


class CompletedAction(Lenient):
    """A side effect that has happened, and must not happen again."""

    capability: DataClass
    key: Reference
    note: Text | None = None


class Artifact(Shorthand):
    reference: Reference
    digest: Digest | None = None

    @classmethod
    def synonyms(cls) -> dict[str, str]:
        return {"ref": "reference", "uri": "reference"}


_Times = Annotated[Count, Field(le=limits.RETRIES)]


class Bounds(NoBlanks):
    """Timeouts and retry limits, after which a person is called in."""

    approval: Annotated[Duration | None, OmitIfNone] = None
    remind: Duration = timedelta(hours=1)
    claim: Duration = timedelta(hours=1)
    lease: Duration = timedelta(minutes=5)
    backoff: Duration = timedelta(seconds=5)
    escalation: Duration = timedelta(days=1)
    idle: Duration = timedelta(days=1)
    retries: _Times = 2
    bounces: _Times = 2
    revisions: _Times = 10
    cycles: _Times = 2
    reworks: _Times = 2


class EvidencePolicy(NoBlanks):
    kinds: Annotated[tuple[Reference, ...], Few, OneOrMany] = ()
    """The evidence must include an item of each of these kinds."""
    artifact_digests: bool = False
    criteria_answered: bool = False
    signed_by: Annotated[Name | None, OmitIfNone] = None
    """A third party that must have attested to this exact output."""
    sign_off: bool = False
    """Only the verifier, who must be a person, may verify."""

    def requirements(self) -> list[str]:
        return [
            key if it is True else f"{key}: {', '.join(it) if isinstance(it, list) else it}"
            for key, it in self.plain().items()
        ]


class Contract(Frozen):
    """The keys that a packet file and a signed packet share. All are optional."""

    mode: Mode = "delegation"
    """In a delegation the sender stays responsible. In a transfer the receiver takes over."""
    until: Until | None = None
    """Makes a transfer a conversation: the receiver also gets the user's later messages."""
    run: Label | None = None
    trace: Trace | None = None
    reason: Text | None = None
    """Why the work goes to this receiver. A policy can match on it."""
    user_goal: Text | None = None
    """What the user first asked for. Left out, it is the goal of the first handoff."""
    constraints: Sentences = ()
    facts: Annotated[tuple[KnownFact, ...], Few, OneOrMany] = ()
    questions: Sentences = ()
    completed: Annotated[tuple[CompletedAction, ...], Few, OneOrMany] = ()
    artifacts: Annotated[tuple[Artifact, ...], Few, OneOrMany] = ()
    criteria: Sentences = ()
    return_when: Sentences = ()
    escalate_when: Sentences = ()
    arbiter: Name | None = None
    """The person who settles a dispute. Left out, it is the principal."""
    bounds: Bounds = Bounds()
    output_schema: SchemaText | None = None
    evidence: EvidencePolicy = EvidencePolicy()

    @model_validator(mode="after")
    def _only_a_transfer_lasts(self) -> Self:
        if self.until and self.mode != "transfer":
            raise InvalidField(("until",), "needs mode: transfer")
        return self

    def contract(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in Contract.model_fields}


class InheritedTerms(Frozen):
    """The terms that every handoff below a handoff inherits unchanged."""

    work: Label
    trace: Trace | None
    user_goal: Text
    constraints: tuple[Text, ...]
    completed: tuple[CompletedAction, ...]
    cycles: int

    def lost_in(self, child: "InheritedTerms") -> str | None:
        """Name a term that the child alters or drops. Adding constraints or actions is allowed."""
        if child.work != self.work:
            return f"the work id {self.work}"
        if self.trace and not (child.trace and child.trace.id == self.trace.id):
            return f"the trace id {self.trace.id}"
        if child.user_goal != self.user_goal:
            return f"the user's goal {quoted(self.user_goal)}"
        if child.cycles > self.cycles:
            return f"the limit of {self.cycles} cycles"
        for constraint in self.constraints:
            if constraint not in child.constraints:
                return f"the constraint {quoted(constraint)}"
        for action in self.completed:
            if action not in child.completed:
                return f"the completed {action.capability} with the key {quoted(action.key)}"
        return None
