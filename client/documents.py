"""The documents that users write, loaded from a file, a string or a mapping."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypedDict

from ..core.authoring.documents import read_document
from ..core.authority import Authority as SignedAuthority
from ..core.authority import AuthorityDraft
from ..core.authority.model import Scope
from ..core.authority.templates import TemplateDraft
from ..core.base.lenient import NoBlanks, OmitIfNone, OneOrMany
from ..core.base.model import Frozen
from ..core.base.times import format_time
from ..core.policy import PolicyDraft
from ..core.terms.contract import Mode, Reference, Sentences, Until
from ..core.tools import bindings
from ._local.files import AnyPath, load

_log = logging.getLogger(__name__)

_Items = Iterable[str | Mapping[str, Any] | Frozen]


class _Document(Frozen):
    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a YAML or JSON file, and return the document."""
        return load(cls, path)

    @classmethod
    def parse(cls, source: str | Mapping[str, Any]) -> Self:
        """Return the document in YAML or JSON text, or in a mapping."""
        if isinstance(source, str):
            return read_document(cls, source, cls.__name__.lower())
        return cls.of(source)


class Authority(_Document, AuthorityDraft):
    """What may be done, to what, for how much and until when. See docs/concepts/authority.md."""


class Binding(_Document, bindings.Binding):
    """A map from a tool's arguments to the resources, recipients, data and amounts of a call.

    See docs/how-to/guard-tools.md.
    """


class Expectations(_Document, NoBlanks):
    """What a receiver requires of a packet before it accepts. Anything left out is not checked.

    See docs/reference/packets.md.
    """

    reasons: Sentences = ()
    """The routing reasons that the receiver handles."""
    authority: Annotated[Scope | None, OmitIfNone] = None
    """The most authority that the receiver needs, with no `expires`."""
    context: Annotated[tuple[str, ...], OneOrMany] = ()
    """The context items that must be present."""
    sources: Annotated[tuple[Reference, ...], OneOrMany] = ()
    """Each source must supply a fact, and none of its facts may be missing or disputed."""


class Policy(_Document, PolicyDraft):
    """The rules for what needs whose approval. See docs/how-to/write-a-policy.md."""


class Template(_Document, TemplateDraft):
    """An authority with parameters, which packets start from. See docs/how-to/write-a-policy.md."""


class MoreTerms(TypedDict, total=False):
    """The optional keys of a packet. See docs/reference/packets.md."""

    mode: Mode
    until: Until | None
    run: str | None
    trace: str | Mapping[str, str] | None
    reason: str | None
    user_goal: str | None
    constraints: Iterable[str]
    facts: _Items
    questions: Iterable[str]
    completed: _Items
    artifacts: _Items
    criteria: Iterable[str]
    return_when: Iterable[str]
    escalate_when: Iterable[str]
    arbiter: str | None
    bounds: Mapping[str, Any]
    output_schema: Mapping[str, Any] | str | None
    evidence: Mapping[str, Any]
    labels: Mapping[str, str | Mapping[str, str]]
    share: Mapping[str, Iterable[str]] | None


class MoreNotes(TypedDict, total=False):
    """The optional keys of a result's notes."""

    outcome: Literal["done", "partial"]
    artifacts: _Items
    answers: Mapping[str, str]
    uncertainty: Iterable[str]
    next_decision: str | None
    data: Iterable[str]


AnyAuthority = AuthorityDraft | Mapping[str, Any]
AnyExpectations = Expectations | Mapping[str, Any]


def warn_if_expiry_shortened(asked: SignedAuthority, signed: SignedAuthority) -> None:
    if signed.expires < asked.expires:
        until = format_time(signed.expires)
        _log.warning("The expiry is shortened to %s, when its parent ends.", until)


def warn_if_deadline_shortened(asked: datetime, due: datetime) -> None:
    if due < asked:
        _log.warning("It is due at %s: its parent or template allows no later.", format_time(due))
