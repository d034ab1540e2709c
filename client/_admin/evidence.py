"""Fetching an export, and auditing the service's ledger against its log."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from ...core.base.encoding import from_base64
from ...core.base.errors import InvalidInput, NotVerified
from ...core.crypto.envelope import Envelope
from ...core.crypto.merkle import verify_consistency
from ...core.evidence.acknowledgement import open_acknowledgement
from ...core.evidence.audit import LogCheck, OmissionCheck, lineage_in
from ...core.evidence.bundle import Entry, read_bundle
from ...core.evidence.bundle_check import (
    CheckedBundle,
    check_entry,
    check_record,
    describe_compromised_use,
    open_statement,
)
from ...core.evidence.checkpoint import Checkpoint, open_checkpoint
from ...core.evidence.replay import Replay
from ...core.evidence.statement import Statement, require_same_ending
from ...core.identity.service_keys import ServiceKeys
from ...core.identity.trust import Trust
from ...core.views.replies import Consistency, LogEntries, LogHead, Page, Status
from .._local.acknowledgements import read_acknowledgements
from .._local.bundle_files import load_bundle
from .._local.files import AnyPath
from .._local.scratch import DiskScratch
from .._transport.connection import Connection
from ..remote import Remote
from ..session import Session


@dataclass(frozen=True)
class Audit:
    """The result of `Client.checkpoint` or `Client.audit`."""

    checkpoint: str
    """Store this outside the service, and pass it to the next audit as `earlier`."""
    size: int
    grew_from: int | None
    lineage: tuple[ServiceKeys, ...]
    acknowledged: int = 0
    beyond: tuple[str, ...] = ()
    """With a `bundle`: later events that concern it, and children that it does not cover."""
    disowned: tuple[str, ...] = ()
    """With `replay`: commands that a key signed after the time from which it is revoked."""


async def fetch_statement(remote: Remote) -> Statement:
    """Return a handoff's statement, with its signature and its ending checked."""
    envelope, name = await remote.get(Envelope, "/statement"), remote.status.id
    replay = (await remote.session.records.check(remote.connection, name)).replay
    statement = open_statement(envelope, replay)
    require_same_ending(statement, name, replay)
    return statement


async def check_checkpoint(session: Session, earlier: str | None, also: str | None = None) -> Audit:
    trust, connection = session.trust, session.connection
    head = await connection.get(LogHead, "/v1/log")
    lineage = lineage_in(head.rotations, trust)
    new = head.checkpoint and _open_checkpoint(
        "the service's checkpoint", head.checkpoint, trust.origin, lineage[-1:]
    )
    if not (new and new.size):
        raise NotVerified("the log is empty, so it proves nothing")
    olds = [
        _open_checkpoint("the earlier checkpoint", it, trust.origin, lineage)
        for it in (earlier, also)
        if it is not None
    ]
    for old in olds:
        await _require_consistent(connection, old, new)
    return Audit(head.checkpoint, new.size, olds[0].size if earlier else None, tuple(lineage))


async def audit_ledger(
    session: Session,
    earlier: str | None,
    acknowledgements: Iterable[AnyPath],
    bundle: str | PathLike[str] | None,
    replay: bool,
    progress: Callable[[int, int], object] | None,
) -> Audit:
    trust = session.trust
    envelopes = read_acknowledgements(*acknowledgements)
    checked = None if bundle is None else await asyncio.to_thread(_check_bundle, bundle, trust)
    if checked and not checked.checkpoint:
        raise InvalidInput("that bundle has no proofs from the log; use `handoff export ID`")
    found = await check_checkpoint(session, earlier)
    acknowledged = (open_acknowledgement(each, trust.tenant, found.lineage) for each in envelopes)
    checkpoint = open_checkpoint(found.checkpoint, trust.origin, found.lineage)
    log = LogCheck(trust.tenant, checkpoint, acknowledged)
    omissions = OmissionCheck(checked) if checked else None
    scratch = DiskScratch()
    replayed, signed = Replay(trust, scratch=scratch), scratch.log()

    async for entries in _entries(session.connection, found.size, commands=replay):
        for entry in entries:
            if replay:
                check_entry(replayed, entry, log.size + 1)
                signed.append(entry.events[0])
            log.add(entry)
            if omissions:
                omissions.add(entry, log)
        if progress:
            progress(log.size, found.size)
    log.finish()
    if omissions:
        omissions.finish()
    if replay:
        await _require_statuses_match(session, replayed)
    disowned = (
        f"{it.fact.type} in {it.subject}: {why}"
        for it in signed
        if (why := describe_compromised_use(it, replayed))
    )
    beyond = tuple(omissions.beyond) if omissions else ()
    return replace(found, acknowledged=log.acknowledged, beyond=beyond, disowned=tuple(disowned))


def _check_bundle(source: str | PathLike[str], trust: Trust) -> CheckedBundle:
    scratch = DiskScratch()
    is_text = isinstance(source, str) and source.lstrip(" \t\r\n\ufeff").startswith("{")
    read = read_bundle(str(source), scratch) if is_text else load_bundle(source, scratch)
    return check_record(read, trust, scratch)


async def _require_consistent(connection: Connection, old: Checkpoint, new: Checkpoint) -> None:
    if new.size < old.size:
        raise NotVerified(f"the log has been shortened, from {old.size:,} to {new.size:,}")
    sizes = {"old": old.size, "size": new.size}
    given = await connection.get(Consistency, "/v1/log/consistency", **sizes)
    proof = list(map(from_base64, given.proof))
    try:
        verify_consistency(old.size, old.root, new.size, new.root, proof)
    except NotVerified as error:
        raise NotVerified(f"the log has been rewritten: {error}") from None


async def _entries(
    connection: Connection, size: int, commands: bool
) -> AsyncIterator[Sequence[Entry]]:
    after: int | None = 0
    while after is not None:
        query = {"after": after, "upto": size, "commands": commands}
        page = await connection.get(LogEntries, "/v1/log/entries", **query)
        yield page.entries
        after = page.next if page.next and after < page.next <= size else None


async def _require_statuses_match(session: Session, replayed: Replay) -> None:
    unseen = set(replayed.handoffs)
    async for page in session.connection.pages(Page[Status], "/v1/handoffs", limit=200):
        for status in page.items:
            unseen.discard(status.id)
            signed = replayed.handoff(status.id)
            if status.events > (signed.events if signed else 0):  # it changed after the replay
                await Remote(session, status).check()
            elif status.handoff != signed:
                raise NotVerified(f"the service shows {status.id} otherwise than its log has it")
    if unseen:
        raise NotVerified(f"the service does not list {min(unseen)}, which its log has")


def _open_checkpoint(
    what: str, note: str, origin: str, lineage: Sequence[ServiceKeys]
) -> Checkpoint:
    try:
        return open_checkpoint(note, origin, lineage)
    except (InvalidInput, NotVerified) as error:
        raise type(error)(f"{what}: {error}") from None
