"""The bundle: one file with all that the offline check needs. See docs/reference/formats.md."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from ..base import limits
from ..base.encoding import canonical, digest, parse_json
from ..base.errors import InvalidInput, NotVerified
from ..base.ids import identity_subject, is_grant, is_handoff, template_subject
from ..base.lenient import Count
from ..base.model import Digest, Frozen, HandoffId, LinkId, Name, Positive
from ..base.times import Instant
from ..crypto.attachments import Attachment
from ..crypto.envelope import Envelope, PayloadType, require_normal_form, sign
from ..crypto.keys import SigningKey
from ..protocol.events import Appointed, Created, Event, Granted, Revised
from .checkpoint import Note, Proof

BUNDLE_FORMAT: Literal["handoff-workbench.bundle.v1"] = "handoff-workbench.bundle.v1"

_Many = Field(fail_fast=True)


class Entry(Frozen):
    """A signed command and the events that it caused. What happened by itself has no command."""

    command: Envelope | None = None
    events: Annotated[tuple[Event, ...], Field(min_length=1), _Many]


class Inclusion(Frozen):
    index: Count
    proof: Proof = ()


class Logged(Frozen):
    checkpoint: Note
    inclusions: Annotated[tuple[Inclusion, ...], _Many]
    """One for each event, in their order."""


class KeptRefusal(Frozen):
    """By the service's word alone, since a refusal is no part of the record."""

    number: Positive
    at: Instant
    signer: Name
    authentic: bool
    verb: str
    code: str
    detail: str


class Refusals(Frozen):
    kept: Annotated[tuple[KeptRefusal, ...], _Many]
    dropped: Count = 0


class Contents(Frozen):
    format: Literal["handoff-workbench.bundle.v1"]
    subjects: Annotated[tuple[LinkId, ...], _Many]
    """What it is the record of."""
    trees: Annotated[tuple[LinkId, ...], _Many] = ()
    """Those of them that it holds with every action and every link below."""
    entries: Annotated[tuple[Entry, ...], _Many]
    """In the ledger's order: the subjects' own, and those of all that they rest on."""
    receipts: dict[HandoffId, Envelope] = {}
    log: Logged | None = None
    refusals: dict[HandoffId, Refusals] = {}
    attachments: Annotated[tuple[Attachment, ...], _Many] = ()

    @property
    def events(self) -> list[Event]:
        return [event for entry in self.entries for event in entry.events]

    def covers(self, subject: str, under: str | None) -> bool:
        """Whether it must hold a subject that lies under that link."""
        return under in (self.trees if is_handoff(subject) or is_grant(subject) else self.subjects)

    @property
    def digest(self) -> str:
        return self.digest_after(())

    def digest_after(self, earlier: Sequence[str]) -> str:
        """Each event stands in by its hash, which also binds its command.

        `earlier` has the hashes of events that come before `entries`.
        """
        rest = self.model_dump(mode="json", exclude_defaults=True, exclude={"entries", "seal"})
        return digest(
            canonical(rest | {"entries": [*earlier, *(event.hash for event in self.events)]})
        )


class Seal(Frozen):
    """The service's word that this was all there was to say of the subjects at that moment."""

    tenant: Name
    contents: Digest
    at: Instant


class Bundle(Contents):
    seal: Envelope


class PartialBundle(Bundle):
    """A bundle without the first entries, where its reader has them. The seal is of the whole."""

    after: Annotated[str, Field(max_length=100)] | None = None
    """The id of the prefix that is left out."""


def rests_on(event: Event) -> set[str]:
    """The other subjects whose events are needed to check this one, beside the policy."""
    names, subjects = [event.actor], [event.under]
    match event.fact:
        case Created(packet=packet) | Revised(packet=packet):
            names += [packet.receiver, packet.verifier, packet.arbiter, packet.evidence.signed_by]
            if use := packet.template:
                subjects.append(template_subject(use.name, use.version))
        case Granted(terms=terms):
            names.append(terms.holder)
        case Appointed(guard=guard):
            names.append(guard)
    return {*filter(None, subjects), *(identity_subject(name) for name in names if name)}


def sealed(
    contents: Contents,
    tenant: str,
    service_key: SigningKey,
    now: datetime,
    left_out: Sequence[str] = (),
) -> Bundle:
    """`left_out` has the hashes of the first events, where `contents` lacks those."""
    seal = Seal(tenant=tenant, contents=contents.digest_after(left_out), at=now)
    return Bundle(**contents.fields() | {"seal": sign(PayloadType.SEAL, seal, service_key)})


def read_bundle(source: bytes | str) -> Bundle:
    """`InvalidInput` if it is no bundle at all, `NotVerified` if it is a damaged one."""
    limits.within_bytes("the bundle", len(source), limits.BUNDLE_BYTES)
    data = parse_json(source)
    if not isinstance(data, dict) or data.get("format") != BUNDLE_FORMAT:
        raise InvalidInput(f'not a bundle: it has no "format": "{BUNDLE_FORMAT}"')
    try:
        bundle = Bundle.of(data)
        require_normal_form(bundle, canonical(data))
    except InvalidInput as error:
        raise NotVerified(f"the bundle is damaged: {error}") from None
    return bundle
