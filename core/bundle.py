"""The bundle: one file with all that the offline check needs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from . import limits
from .encoding import canonical, digest, parse_json
from .envelope import Envelope, PayloadType, require_normal_form, sign
from .errors import InvalidInput, NotVerified
from .events import Created, Event, Given, Granted, Judged, Revised
from .ids import identity_subject, policy_subject, template_subject
from .keys import KeyId, PrivateKey
from .model import Digest, Frozen, LinkId, Name
from .times import Instant

BUNDLE_FORMAT: Literal["handoff-workbench.bundle.v1"] = "handoff-workbench.bundle.v1"


class Entry(Frozen):
    """A signed command and the events that it caused. What happened by itself has no command."""

    command: Envelope | None = None
    events: Annotated[tuple[Event, ...], Field(min_length=1, fail_fast=True)]


class Seal(Frozen):
    """The service's word that these were all the subject's events at that moment."""

    tenant: Name
    subject: LinkId
    events: Digest
    at: Instant
    signer_key: KeyId


class Bundle(Frozen):
    format: Literal["handoff-workbench.bundle.v1"]
    entries: Annotated[tuple[Entry, ...], Field(fail_fast=True)]
    """In the ledger's order: the subject's own, and those of all that it rests on."""
    receipt: Envelope | None = None
    seal: Envelope


def rests_on(event: Event) -> set[str]:
    """The other subjects whose events are needed to check this one."""
    names, subjects = [event.actor], set()
    if isinstance(event.fact, Created | Revised | Judged):
        subjects.add(policy_subject(event.fact.ruling.version))
    if isinstance(event.fact, Given) and event.fact.policy:
        subjects.add(policy_subject(event.fact.policy))
    match event.fact:
        case Created(packet=packet) | Revised(packet=packet):
            names += [packet.receiver, packet.verifier, packet.arbiter, packet.evidence.signed_by]
            subjects.add(packet.parent.id)
            if use := packet.template:
                subjects.add(template_subject(use.name, use.version))
        case Granted(terms=terms):
            names.append(terms.holder)
            subjects |= {terms.parent.id} if terms.parent else set()
    return subjects | {identity_subject(name) for name in names if name}


def sealed(
    subject: str,
    entries: tuple[Entry, ...],
    receipt: Envelope | None,
    service_key: PrivateKey,
    now: datetime,
) -> Bundle:
    seal = Seal(
        tenant=entries[0].events[0].tenant,
        subject=subject,
        events=digest_of_events(entries),
        at=now,
        signer_key=service_key.public.id,
    )
    envelope = sign(PayloadType.SEAL, seal, service_key)
    return Bundle(format=BUNDLE_FORMAT, entries=entries, receipt=receipt, seal=envelope)


def digest_of_events(entries: tuple[Entry, ...]) -> str:
    return digest(canonical([event.hash for entry in entries for event in entry.events]))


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
