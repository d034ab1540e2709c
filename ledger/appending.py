"""Appending to the record, and keeping the tables that follow from it in step."""

from functools import reduce
from typing import cast

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from ..core.decide import Decision
from ..core.envelope import Envelope
from ..core.events import Enrolled, Event, Granted, PolicySet
from ..core.handoff import Handoff, evolve
from ..core.registry_rules import grant_from
from ..core.times import stamp
from . import tables

_LAST_POSITION = select(func.max(tables.events.c.position)).filter_by(tenant=bindparam("tenant"))
_UPDATE_HANDOFF = update(tables.handoffs).filter_by(id=bindparam("handoff"))


def last_position(db: Connection, tenant: str) -> int:
    return db.scalar(_LAST_POSITION, {"tenant": tenant}) or 0


def append(db: Connection, events: tuple[Event, ...]) -> range:
    """Returns the events' positions."""
    start = last_position(db, events[0].tenant) + 1
    rows = [
        {
            "tenant": event.tenant,
            "position": position,
            "subject": event.subject,
            "number": event.number,
            "type": event.fact.type,
            "hash": event.hash,
            "command": event.command,
            "body": event.text(),
        }
        for position, event in enumerate(events, start)
    ]
    db.execute(insert(tables.events), rows)
    return range(start, start + len(rows))


def keep_command(db: Connection, decision: Decision) -> None:
    submission = decision.submission
    command = submission.command
    db.execute(
        insert(tables.commands),
        {
            "tenant": command.tenant,
            "digest": submission.digest,
            "signer": command.signer,
            "key": command.key,
            "fingerprint": submission.fingerprint,
            "outcome": decision.outcome.text(),
            "envelope": submission.envelope.text(),
        },
    )
    for attachment in submission.attachments or ():
        row = {"tenant": command.tenant, "handoff": command.subject, "digest": attachment.digest}
        # A revision may name the same attachment again.
        db.execute(delete(tables.attachments).filter_by(**row))
        db.execute(insert(tables.attachments), row | {"body": attachment.text()})


def store_handoff(
    db: Connection, before: Handoff | None, events: tuple[Event, ...], positions: range
) -> Handoff:
    after = cast(Handoff, reduce(evolve, events, before))
    row = {
        "cursor": positions[-1],
        "state": after.state,
        "owner": after.owner,
        "sender": after.packet.sender,
        "receiver": after.packet.receiver,
        "work": after.packet.work,
        "body": after.text(),
    }
    if before is None:
        names = {"id": after.id, "tenant": after.tenant, "position": positions[0]}
        db.execute(insert(tables.handoffs), row | names)
    else:
        db.execute(_UPDATE_HANDOFF, row | {"handoff": after.id})
    if before is None or before.cast != after.cast:
        db.execute(delete(tables.parties).filter_by(handoff=after.id))
        parties = [{"handoff": after.id, "identity": name} for name in {*after.cast.values()}]
        db.execute(insert(tables.parties), parties)
    return after


def store_receipt(db: Connection, handoff: Handoff, receipt: Envelope) -> None:
    db.execute(_UPDATE_HANDOFF, {"handoff": handoff.id, "receipt": receipt.text()})


def store_in_registry(db: Connection, event: Event, positions: range) -> None:
    tenant = {"tenant": event.tenant}
    placed = tenant | {"position": positions[0]}
    match event.fact:
        case Enrolled(identity=identity):
            row = {"name": identity.name, "kind": identity.kind, "body": identity.text()}
            db.execute(insert(tables.identities), placed | row)
            key_ids = {key.id for key in identity.keys}
            keys = [tenant | {"id": key_id, "identity": identity.name} for key_id in key_ids]
            db.execute(insert(tables.public_keys), keys)
        case Granted(terms=terms) as fact:
            grant = grant_from(event, fact)
            row = {
                "id": grant.id,
                "holder": terms.holder,
                "issuer": grant.issuer,
                "principal": grant.principal,
                "expires": stamp(terms.authority.expires),
                "body": grant.text(),
            }
            db.execute(insert(tables.grants), placed | row)
        case PolicySet(policy=policy):
            rules = {"version": policy.version, "body": policy.text()}
            db.execute(insert(tables.policies), tenant | rules)
