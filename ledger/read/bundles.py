"""Loading the signed record of some subjects, with everything that it depends on."""

from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, null, select, true

from ...core.base.ids import LOGIN, SERVICE, identity_subject, is_under_policy, policy_subject
from ...core.crypto.envelope import Envelope
from ...core.evidence.bundle import BUNDLE_FORMAT, Contents, Entry, dependencies_of
from ...core.evidence.prefixes import longest_known
from ...core.protocol.events import Event
from ...core.state.lifecycle import State
from .. import lookups
from ..audit_log import damaged_ledger
from ..db.tables import commands, events, policies
from .chains import chain
from .reader import Reader

WITH_COMMANDS = select(*events.c["position", "cursor", "body"], commands.c.envelope).outerjoin(
    commands, (commands.c.tenant == events.c.tenant) & (commands.c.digest == events.c.command)
)
WITHOUT_COMMANDS = select(*events.c["position", "cursor", "body"], null().label("envelope"))
_OF_SUBJECTS = events.c.tenant == bindparam("tenant"), events.c.subject.in_(bindparam("subjects"))
# A grant can have any number of these. Each depends only on its signer, so it is not parsed.
_IS_EXTENSION = (events.c.type == "topped_up") | (events.c.type == "renewed")
_SUMMARIES = select(
    *events.c["position", "subject", "actor", "hash"], case((~_IS_EXTENSION, events.c.body))
).where(*_OF_SUBJECTS)
# The `+ 0` stops SQLite from reading all of the tenant's events from that position on.
_FROM_POSITION = WITH_COMMANDS.where(*_OF_SUBJECTS, events.c.position + 0 >= bindparam("first"))
_POLICIES = (
    select(policies.c.position, policies.c.version)
    .filter_by(tenant=bindparam("tenant"))
    .order_by(policies.c.position)
)


class Recorded(NamedTuple):
    position: int
    cursor: int
    event: Event
    envelope: str | None


class RecordSuffix(NamedTuple):
    """The part of a record that follows a known prefix."""

    contents: Contents
    after: str | None
    left_out: list[str]
    """The hashes of the prefix's events."""


class _Summary(NamedTuple):
    position: int
    subject: str
    actor: str | None
    hash: str
    dependencies: Iterable[str]


def rest_of_link(
    db: Connection, reader: Reader, link_id: str, known: Collection[str]
) -> RecordSuffix:
    """Return a link's record, without log proofs or the longest prefix whose id is `known`."""
    links, tenant = chain(db, reader, link_id), {"tenant": reader.tenant}
    versions = policy_versions(db, reader.tenant)
    wanted = {each.id for each in links}
    # A guard needs the policy in force. The record of an ended link does not.
    if links[-1].is_open and versions:
        wanted.add(policy_subject(versions[-1].version))
    record: list[_Summary] = []

    def load(subjects: set[str]) -> list[_Summary]:
        rows = db.execute(_SUMMARIES, tenant | {"subjects": [*subjects]}).all()
        record.extend(more := list(map(_summary, rows)))
        return more

    _load_with_dependencies(wanted, versions, load)
    record.sort()
    count, after = longest_known((each.hash for each in record), known)
    found: list[Recorded] = []
    if rest := record[count:]:
        which = {"subjects": [*{each.subject for each in rest}], "first": rest[0].position}
        found = sorted(map(parse_row, db.execute(_FROM_POSITION, tenant | which).all()))
    receipt = lookups.receipt(db, link_id) if links[-1].state == State.VERIFIED else None
    contents = Contents(
        format=BUNDLE_FORMAT,
        subjects=(link_id,),
        entries=entries_of(found),
        receipts={link_id: receipt} if receipt else {},
    )
    return RecordSuffix(contents, after, [each.hash for each in record[:count]])


def within(upto: int | None) -> ColumnElement[bool]:
    """Return a condition that matches the events among the log's first `upto` entries."""
    # The `+ 0` stops SQLite from choosing the log's index, and so reading the whole log.
    return true() if upto is None else events.c.cursor + 0 <= upto


def record_of(
    db: Connection, tenant: str, subjects: Iterable[str], upto: int | None = None
) -> list[Recorded]:
    """Return the events by position, or with `upto`, those of the log's first entries by cursor."""
    query, found = WITH_COMMANDS.where(*_OF_SUBJECTS, within(upto)), list[Recorded]()

    def load(subjects: set[str]) -> Iterator[_Summary]:
        for row in db.execute(query, {"tenant": tenant, "subjects": [*subjects]}):
            found.append(recorded := parse_row(row))
            event, needs = recorded.event, dependencies_of(recorded.event)
            yield _Summary(row.position, event.subject, event.actor, event.hash, needs)

    _load_with_dependencies(subjects, policy_versions(db, tenant), load)
    return sorted(found, key=lambda each: each.position if upto is None else each.cursor)


def _load_with_dependencies(
    subjects: Iterable[str],
    versions: Sequence[Row[int, int]],
    load: Callable[[set[str]], Iterable[_Summary]],
) -> None:
    """Call `load` until it has seen each subject, and each of their dependencies, once."""
    wanted, seen = {SERVICE, *subjects}, set[str]()
    while wanted:
        seen |= wanted
        more, wanted = load(wanted), set()
        for each in more:
            wanted.update(each.dependencies)
            wanted.update(policy_for(each.subject, each.actor, each.position, versions))
        wanted -= seen


def policy_versions(db: Connection, tenant: str) -> Sequence[Row[int, int]]:
    """Return the position and version of each policy, in order."""
    return db.execute(_POLICIES, {"tenant": tenant}).all()


def policy_for(
    subject: str, actor: str | None, position: int, versions: Sequence[Row[int, int]]
) -> list[str]:
    """Return the subject of the policy under which an event was decided, if one applies to it."""
    if not (is_under_policy(subject) or actor == LOGIN):
        return []
    _, in_force = versions[bisect(versions, position, key=lambda row: row[0]) - 1]
    return [policy_subject(in_force)]


def _summary(row: Row[*tuple[Any, ...]]) -> _Summary:
    position, subject, actor, digest, body = row
    needs = dependencies_of(_event(position, body)) if body else [identity_subject(actor)]
    return _Summary(position, subject, actor, digest, needs)


def parse_row(row: Row[*tuple[Any, ...]]) -> Recorded:
    return Recorded(row.position, row.cursor, _event(row.position, row.body), row.envelope)


def _event(position: int, body: str) -> Event:
    try:
        return lookups.parsed(body, Event)
    except ValidationError:
        raise damaged_ledger(f"the event at position {position} cannot be read") from None


def entries_of(found: Iterable[Recorded]) -> tuple[Entry, ...]:
    return tuple(
        Entry(
            command=lookups.parsed(envelope, Envelope) if envelope else None,
            events=tuple(each.event for each in group),
        )
        for (envelope, *_), group in groupby(found, cause_of)
    )


def cause_of(it: Recorded) -> tuple[str | None, str | None, str, datetime]:
    """Return a value that is equal for all the events of one entry."""
    return it.envelope, it.event.command, it.event.subject, it.event.at
