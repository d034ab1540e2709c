"""The signed record of some subjects, with all that it rests on."""

from bisect import bisect
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, Row, select

from ...core.bundle import BUNDLE_FORMAT, Contents, Entry, rests_on
from ...core.envelope import Envelope
from ...core.events import Event
from ...core.ids import LOGIN, SERVICE, is_under_policy, policy_subject
from .. import lookups
from ..log import damaged
from ..lookups import within
from ..tables import commands, events, policies
from .chains import chain
from .reader import Reader

WITH_COMMANDS = select(*events.c["position", "cursor", "body"], commands.c.envelope).outerjoin(
    commands, (commands.c.tenant == events.c.tenant) & (commands.c.digest == events.c.command)
)


class Recorded(NamedTuple):
    position: int
    cursor: int
    event: Event
    envelope: str | None


def of_link(db: Connection, reader: Reader, link_id: str) -> Contents:
    """Only its own chain, with no proofs from the log: all that a party needs in order to act."""
    wanted = {link_id}
    # A guard needs the policy in force. The record of what has ended does not.
    if chain(db, reader, link_id)[-1].is_open and (
        policy := lookups.Stored(db, reader.tenant).policy()
    ):
        wanted.add(policy_subject(policy.version))
    receipt = lookups.receipt(db, link_id)
    return Contents(
        format=BUNDLE_FORMAT,
        subjects=(link_id,),
        entries=entries_of(record_of(db, reader.tenant, wanted)),
        receipts={link_id: receipt} if receipt else {},
    )


def record_of(
    db: Connection, tenant: str, subjects: Iterable[str], upto: int | None = None
) -> list[Recorded]:
    """In the order of positions. Or, of the log's first `upto` entries, in the order of those."""
    set_at = select(policies.c.position, policies.c.version).filter_by(tenant=tenant)
    versions = db.execute(set_at.order_by(policies.c.position)).all()
    wanted, seen, found = {SERVICE, *subjects}, set[str](), list[Recorded]()
    while wanted:
        seen |= wanted
        theirs = (events.c.tenant == tenant, events.c.subject.in_(wanted), within(upto))
        more = list(map(read, db.execute(WITH_COMMANDS.where(*theirs))))
        found += more
        wanted = {subject for each in more for subject in rests_on(each.event)}
        for each in more:
            if is_under_policy(each.event.subject) or each.event.actor == LOGIN:
                in_force = versions[
                    bisect(versions, each.position, key=lambda row: row.position) - 1
                ]
                wanted.add(policy_subject(in_force.version))
        wanted -= seen
    return sorted(found, key=lambda each: each.position if upto is None else each.cursor)


def read(row: Row[*tuple[Any, ...]]) -> Recorded:
    try:
        return Recorded(row.position, row.cursor, lookups.parsed(row.body, Event), row.envelope)
    except ValidationError:
        raise damaged(f"the event at position {row.position} cannot be read") from None


def entries_of(found: Iterable[Recorded]) -> tuple[Entry, ...]:
    return tuple(
        Entry(
            command=lookups.parsed(envelope, Envelope) if envelope else None,
            events=tuple(each.event for each in group),
        )
        for (envelope, *_), group in groupby(found, cause_of)
    )


def cause_of(it: Recorded) -> tuple[str | None, str | None, str, datetime]:
    """The same for the events of one entry."""
    return it.envelope, it.event.command, it.event.subject, it.event.at
