"""The bundle: one file with all that the offline check needs. See docs/reference/formats.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from ..base.encoding import canonical, duplicate_key
from ..base.errors import InvalidInput, NotVerified
from ..base.ids import identity_subject, is_grant, is_handoff, template_subject
from ..base.json_reader import JsonReader
from ..base.lenient import Count
from ..base.model import Digest, Frozen, HandoffId, LinkId, Name, Positive, valid_handoff_id
from ..base.scratch import IN_MEMORY, Scratch
from ..base.times import Instant
from ..crypto.attachments import Attachment
from ..crypto.envelope import Envelope, PayloadType, require_normal_form, sign
from ..crypto.keys import SigningKey
from ..protocol.events import Appointed, Created, Event, Granted, Revised
from .bundle_parts import BUNDLE_FORMAT as BUNDLE_FORMAT
from .bundle_parts import Parts
from .checkpoint import Note, Proof

M = TypeVar("M")
F = TypeVar("F", bound=Frozen)

_Many = Field(fail_fast=True)


class Entry(Frozen):
    """A signed command and the events that it caused. A system transition has no command."""

    command: Envelope | None = None
    events: Annotated[tuple[Event, ...], Field(min_length=1), _Many]

    @property
    def hashes(self) -> list[str]:
        return [event.hash for event in self.events]


class Inclusion(Frozen):
    index: Count
    proof: Proof = ()


class Logged(Frozen):
    checkpoint: Note
    inclusions: Annotated[tuple[Inclusion, ...], _Many]
    """One inclusion proof for each event, in the same order."""


class KeptRefusal(Frozen):
    """A refusal as the service reports it. It cannot be verified, since it is not in the log."""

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
    """The links whose record this is."""
    trees: Annotated[tuple[LinkId, ...], _Many] = ()
    """The subjects that are included with every action and every link below them."""
    entries: Annotated[tuple[Entry, ...], _Many]
    """The entries of the subjects and of everything that they depend on, in ledger order."""
    receipts: dict[HandoffId, Envelope] = {}
    statements: dict[HandoffId, Envelope] = {}
    """For the subjects that ended without a verified result, as of the log's checkpoint."""
    log: Logged | None = None
    refusals: dict[HandoffId, Refusals] = {}
    attachments: Annotated[tuple[Attachment, ...], _Many] = ()

    @property
    def events(self) -> Iterator[Event]:
        return (event for entry in self.entries for event in entry.events)

    @cached_property
    def subject_set(self) -> frozenset[str]:
        return frozenset(self.subjects)

    @cached_property
    def tree_set(self) -> frozenset[str]:
        return frozenset(self.trees)

    def covers(self, subject: str, under: str | None) -> bool:
        """Return whether the bundle must include a subject that lies under that link."""
        is_link = is_handoff(subject) or is_grant(subject)
        return under in (self.tree_set if is_link else self.subject_set)

    @property
    def digest(self) -> str:
        return self.digest_after(())

    def digest_after(self, earlier: Sequence[str]) -> str:
        """Return the digest, with each event replaced by its hash, which also binds its command.

        `earlier` has the hashes of events that come before `entries`.
        """
        entries = ((entry, entry.hashes) for entry in self.entries)
        return Parts(
            subjects=self.subjects,
            trees=self.trees,
            attachments=self.attachments,
            entries=chain([(None, earlier)] if earlier else [], entries),
            checkpoint=self.log.checkpoint if self.log else None,
            inclusions=self.log.inclusions if self.log else (),
            receipts=by_id(self.receipts),
            refusals=by_id(self.refusals),
            statements=by_id(self.statements),
        ).digest()


class Seal(Frozen):
    """The service's signed statement that a bundle was its subjects' whole record at that time."""

    tenant: Name
    contents: Digest
    at: Instant


class Bundle(Contents):
    seal: Envelope


class PartialBundle(Bundle):
    """A bundle without the first entries, which its reader has. The seal covers the whole."""

    after: Annotated[str, Field(max_length=100)] | None = None
    """The id of the prefix that is left out."""


def by_id(values: Mapping[str, M]) -> Iterator[tuple[str, M]]:
    return ((name, values[name]) for name in sorted(values))


def dependencies_of(event: Event) -> set[str]:
    """Return the other subjects, beside the policy, whose events are needed to check this one."""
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


def seal_bundle(
    contents: Contents,
    tenant: str,
    service_key: SigningKey,
    now: datetime,
    left_out: Sequence[str] = (),
) -> Bundle:
    """Sign the contents. `left_out` has the hashes of any first events that `contents` omits."""
    seal = Seal(tenant=tenant, contents=contents.digest_after(left_out), at=now)
    return Bundle(**contents.fields() | {"seal": sign(PayloadType.SEAL, seal, service_key)})


def read_bundle(source: bytes | str | Iterable[str], scratch: Scratch = IN_MEMORY) -> Bundle:
    """Parse a bundle. Raise `InvalidInput` if it is not one, and `NotVerified` if damaged.

    `source` is its text, whole or in chunks. Its long lists and mappings are kept in `scratch`. If
    that is on disk, they can be read and checked, but not serialised.
    """
    if isinstance(source, bytes):
        try:
            source = source.decode()
        except UnicodeDecodeError:
            raise InvalidInput("not JSON: the bytes are not UTF-8") from None
    reader = _BundleReader(JsonReader([source] if isinstance(source, str) else source), scratch)
    outline = reader.read()
    if isinstance(outline, dict) and "payloadType" in outline:
        raise InvalidInput(
            "not a bundle: check a receipt or a statement in the bundle that has it, from the"
            " handoff's Exports page or `handoff export ID --out bundle.json`"
        )
    if not isinstance(outline, dict) or outline.get("format") != BUNDLE_FORMAT:
        raise InvalidInput(f'not a bundle: it has no "format": "{BUNDLE_FORMAT}"')
    bundle, sections = reader.parse(Bundle, outline, ""), reader.sections
    if bundle is None:
        raise NotVerified(f"the bundle is damaged: {reader.damage}")
    if bundle.log:
        sections["log"] = bundle.log.replace(inclusions=sections.pop("log.inclusions"))
    return bundle.replace(**sections)


_LISTS: dict[str, type[Frozen]] = {
    "entries": Entry,
    "attachments": Attachment,
    "log.inclusions": Inclusion,
}
_MAPPINGS: dict[str, type[Frozen]] = {
    "receipts": Envelope,
    "statements": Envelope,
    "refusals": Refusals,
}
_MOST_KEYS = 20


class _BundleReader:
    """Moves the items of the long sections to scratch, and leaves an outline of the document."""

    def __init__(self, json: JsonReader, scratch: Scratch) -> None:
        self._json, self._scratch = json, scratch
        self.sections: dict[str, Any] = {}
        self.damage: str | None = None
        """The first fault. Reading goes on, since the file may not be a bundle at all."""

    def read(self) -> Any:
        outline = self._object("") if self._json.peek() == "{" else self._json.value()
        self._json.end()
        return outline

    def parse(self, model: type[F], data: Any, where: str) -> F | None:
        if self.damage:
            return None
        try:
            parsed = model.of(data)
            require_normal_form(parsed, canonical(data))
        except InvalidInput as error:
            self.damage = f"{where}: {error}" if where else str(error)
            return None
        return parsed

    def _object(self, prefix: str) -> dict[str, Any]:
        outline: dict[str, Any] = {}
        for key in self._json.keys():  # noqa: SIM118 - not a dict
            if key in outline:
                raise duplicate_key(key)
            path, opening = prefix + key, self._json.peek()
            if opening == "[" and path in _LISTS and "." not in key:
                value: Any = self._list(path)
            elif opening == "{" and path in _MAPPINGS:
                value = self._mapping(path)
            else:
                value = (
                    self._object("log.") if (opening, path) == ("{", "log") else self._json.value()
                )
            if len(outline) < _MOST_KEYS or key == "format":  # with more, one is already unknown
                outline[key] = value
        return outline

    def _list(self, path: str) -> list[Any]:
        """Store a list, and return its first item, so that the outline shows if it is empty."""
        items, first = self._scratch.log(), list[Any]()
        for index in self._json.items():
            data = self._json.value()
            first = first or [data]
            if item := self.parse(_LISTS[path], data, f"{path}[{index}]"):
                _ = isinstance(item, Entry) and item.hashes  # cached, and so stored with it
                items.append(item)
        self.sections[path] = tuple(items) if isinstance(items, list) else items
        return first

    def _mapping(self, path: str) -> dict[str, Any]:
        """Store a mapping by handoff, and return its first item."""
        items, shown = self._scratch.mapping(), dict[str, Any]()
        for key in self._json.keys():  # noqa: SIM118 - not a dict
            data = self._json.value()
            try:
                valid_handoff_id(key)
            except InvalidInput as error:
                self.damage = self.damage or f"{path}: {error}"
                continue
            if key in items:
                raise duplicate_key(key)
            shown = shown or {key: data}
            items[key] = self.parse(_MAPPINGS[path], data, f"{path}.{key}")
        self.sections[path] = items
        return shown
