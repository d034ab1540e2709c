"""Storing new events, and updating the tables that are derived from them.

Budgets are updated before the events are appended, which is the order of their locks.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Table, bindparam, delete, insert, update

from ...core.base.ids import is_action, is_grant, is_handoff
from ...core.base.times import to_iso
from ...core.crypto.envelope import Envelope
from ...core.crypto.keys import PublicKey
from ...core.identity.members import Member
from ...core.protocol import events as payloads
from ...core.protocol.events import Event
from ...core.rules.records import load_delegation
from ...core.state.action import UNRESERVED
from ...core.state.grant import evolve_grant
from ...core.state.handoff import Handoff, evolve
from ...core.state.member import evolve_member, revocations_in
from ...core.state.projections import project_actions, project_link, project_metering
from ...core.terms.chains import Delegation
from ...core.terms.freshness import SourceState
from ...core.views.notices import occasion_of
from ...core.views.words import search_text
from .. import destinations, outbox
from ..auth import expiring_tokens, inviters
from ..db import tables
from ..db.locks import top_of
from ..db.statements import add, run
from ..db.wakeups import announce, chain_topic
from . import report_rows
from .accounts import SqlAccounts
from .appending import append
from .dependents import index_dependencies
from .erasing import erase, erase_if_due
from .indexing import index_action, index_approvers, index_handoff, position_of, text_changed
from .waits import note_progress, recount_waits, wait_columns

_UPDATES = {
    table: update(table).filter_by(id=bindparam("this"))
    for table in (tables.handoffs, tables.grants, tables.links, tables.actions)
}
_UPDATE_PARTIES = update(tables.parties).filter_by(handoff=bindparam("this"))
_DROP_PARTIES = delete(tables.parties).filter_by(handoff=bindparam("this"))


def store(db: Connection, handoff: Handoff | None, events: tuple[Event, ...]) -> Handoff | None:
    """Store the events of one request or system transition, and return the updated handoff."""
    stored, subject = SqlAccounts(db, events[0].tenant, locking=True), events[0].subject
    announce(db, (stored.tenant,), *((stored.tenant, event.subject) for event in events))
    if is_handoff(subject):
        return _store_handoff(stored, handoff, events)
    if is_action(subject):
        _store_actions(stored, events)
    elif is_grant(subject):
        _store_grant(stored, events)
    elif isinstance(metered := events[0].fact, payloads.Metered):
        link = load_delegation(stored, metered.link)
        assert link, "the rules accept it only under a stored link"
        project_metering(stored, link, metered)
        note_progress(db, link.id, events[0].at)
        report_rows.add_model_use(db, link, events[0], metered, append(db, events)[0])
    else:
        for event, position in zip(events, append(db, events), strict=True):
            _store_in_registry(stored, event, position)
    return handoff


def store_receipt(db: Connection, handoff: Handoff, receipt: Envelope) -> None:
    run(db, _UPDATES[tables.handoffs], {"this": handoff.id, "receipt": receipt.text()})


def _store_handoff(
    stored: SqlAccounts, before: Handoff | None, events: tuple[Event, ...]
) -> Handoff:
    after, db = project_link(stored, evolve, before, events), stored.db
    positions = _store_link(stored, before.delegation if before else None, after.delegation, events)
    row = {
        "trace": after.packet.trace.id if after.packet.trace else None,
        "created": to_iso(after.created_at),
        "updated": to_iso(after.updated_at),
        "state": after.state.value,
        "owner": after.owner,
        "sender": after.packet.sender,
        "receiver": after.packet.receiver,
        "work": after.packet.work,
        "body": after.text(),
        **wait_columns(stored, after),
    }
    if text_changed(before, after):
        row["words"] = search_text(after)
    _save(stored, tables.handoffs, after.id, row, None if before else positions[0])
    if before is None or after.is_final:
        note_progress(db, after.packet.parent.id, after.updated_at)
    elif before.has_run and after.delegation.live:  # it may still be blocked
        note_progress(db, after.id, after.updated_at)
    index_handoff(db, before, after)
    index_dependencies(db, stored.tenant, before, after)
    index_approvers(db, tables.handoffs, events)
    _store_parties(db, before, after)
    report_rows.add_handoff(db, before, after, events, positions)
    for event, position in zip(events, positions, strict=True):
        if isinstance(event.fact, payloads.Created | payloads.Revised):
            _count_rates(stored, after.packet.sender, event.fact.ruling.rates, position)
        # The policy may have changed before a rework. A signed revocation bypasses the workflow.
        if event.fact.type == "rework" or (event.fact.type == "revoked" and event.actor):
            outbox.enqueue_link(db, stored.tenant, position, after.id)
    if occasion_of(events[-1], after):
        outbox.enqueue_notice(db, stored.tenant, positions[-1])
    return after


def _store_parties(db: Connection, before: Handoff | None, after: Handoff) -> None:
    ours, rows = {"this": after.id}, _parties(after)
    if before and _parties(before) == rows:
        run(db, _UPDATE_PARTIES, ours | {"state": after.state.value})
        return
    place = {"tenant": after.tenant, "position": position_of(db, tables.handoffs, after.id)}
    if before:
        run(db, _DROP_PARTIES, ours)
    add(db, tables.parties, *(row | place | {"state": after.state.value} for row in rows))


def _parties(handoff: Handoff) -> list[dict[str, object]]:
    participants = handoff.participants.values()
    receivers = (handoff.receiver,) if handoff.claimer else (handoff.receiver, *handoff.members)
    return [
        {
            "handoff": handoff.id,
            "identity": name,
            "is_cast": name in participants,
            "receives": name in receivers,
        }
        for name in sorted(handoff.parties)
    ]


def _store_grant(stored: SqlAccounts, events: tuple[Event, ...]) -> None:
    before = stored.grant(events[0].subject)
    after = project_link(stored, evolve_grant, before, events)
    positions = _store_link(stored, before.delegation if before else None, after.delegation, events)
    row = {
        "holder": after.terms.holder,
        "giver": after.giver,
        "principal": after.principal,
        "state": after.state,
        "expires": to_iso(after.terms.authority.expires),
        "body": after.text(),
    }
    _save(stored, tables.grants, after.id, row, None if before else positions[0])


def _store_link(
    stored: SqlAccounts, before: Delegation | None, after: Delegation, events: tuple[Event, ...]
) -> range:
    db, tenant, parent = stored.db, stored.tenant, after.parent
    positions = append(db, events)
    row: dict[str, Any] = {"is_open": after.is_open, "body": after.summary.text()}
    if before is None:
        top = top_of(db, tenant, parent) if parent and is_handoff(parent) else after.id
        row |= {"parent": parent, "top": top, "is_transfer": after.mode == "transfer"}
    _save(stored, tables.links, after.id, row, None if before else positions[0])
    index_dependencies(db, tenant, before, after)
    if before and before.claim and before.claim != after.claim:  # the next holder appoints anew
        db.execute(delete(tables.appointments).filter_by(tenant=tenant, link=after.id))
    if parent and after.mode == "transfer":
        announce(db, chain_topic(tenant, parent))
    if before and before.live:
        announce(db, chain_topic(tenant, after.id))
        if not after.live:
            outbox.enqueue_children(db, tenant, positions[-1], after.id)
    return positions


def _store_actions(stored: SqlAccounts, events: tuple[Event, ...]) -> None:
    before = stored.actions(list({event.subject for event in events}))
    after = project_actions(stored, before, events)
    first: dict[str, int] = {}
    positions = append(stored.db, events)
    report_rows.add_actions(stored.db, before, after, events, positions)
    for event, position in zip(events, positions, strict=True):
        if isinstance(event.fact, payloads.Requested):
            first[event.subject] = position
            _count_rates(stored, event.fact.holder, event.fact.ruling.rates, position)
        if occasion_of(event, after[event.subject]):
            outbox.enqueue_notice(stored.db, stored.tenant, position)
    for name, action in after.items():
        row = {it: getattr(action, it) for it in ("link", "guard", "holder", "giver", "principal")}
        row |= {"state": action.state.value, "due": action.due and to_iso(action.due)}
        row |= wait_columns(stored, action)
        if name in first:
            row |= {"created": to_iso(action.created_at), "words": search_text(action)}
        _save(stored, tables.actions, name, row | {"body": action.text()}, first.get(name))
        index_dependencies(stored.db, stored.tenant, before.get(name), action)
        if name in first:
            index_action(stored.db, stored.tenant, action)
        if name in before and before[name].state in UNRESERVED and action.state not in UNRESERVED:
            erase_if_due(stored.db, stored.tenant, action.link, name)
    note_progress(stored.db, after[events[0].subject].link, events[-1].at)
    index_approvers(stored.db, tables.actions, events)


def _store_in_registry(stored: SqlAccounts, event: Event, position: int) -> None:
    db, tenant = stored.db, stored.tenant

    def add_row(table: Table, **row: object) -> None:
        add(db, table, {"tenant": tenant, "position": position, **row})

    match event.fact:
        case payloads.PolicySet(policy=policy):
            add_row(tables.policies, version=policy.version, body=policy.text())
            outbox.enqueue_waiting(db, tenant, position)
            announce(db, chain_topic(tenant))
        case payloads.TemplateSet(template=it):
            add_row(tables.templates, name=it.name, version=it.version, body=it.text())
        case payloads.SourceChanged(source=source, revision=revision):
            body = SourceState(revision=revision, at=event.at).text()
            _put(db, tables.sources, {"tenant": tenant, "name": source}, body=body)
        case payloads.Beat(link=link):
            run(db, _UPDATES[tables.handoffs], {"this": link, "heartbeat": to_iso(event.at)})
        case payloads.Appointed(link=link, guard=guard):
            row = {"tenant": tenant, "link": link, "guard": guard, "key": event.actor_key}
            _put(db, tables.appointments, row)
        case payloads.Reported(link=link, count=count, refused=refused):
            if count > refused:
                note_progress(db, link, event.at)
            at = to_iso(event.at)
            add_row(tables.reports, link=link, subject=event.subject, guard=event.actor, at=at)
        case payloads.Enrolled():
            member = evolve_member(None, event)
            _store_memberships(stored, member)
            add_row(tables.identities, name=member.name, kind=member.kind.value, body=member.text())
            for key in set(member.keys):
                _store_key(stored, member.name, key)
        case payloads.Erased(link=link, action=action):
            erase(db, tenant, link, action)
        case payloads.DestinationSet(destination=place):
            destinations.remove(db, tenant, place.name)
            add_row(tables.destinations, name=place.name, body=place.text())
            outbox.enqueue_notice(db, tenant, position)
        case payloads.DestinationRemoved(name=name):
            destinations.remove(db, tenant, name)
        case payloads.Uninvited(name=name):
            expiring_tokens.withdraw_invitations(db, tenant, name)
        case payloads.ServiceRotated() | payloads.GuardClosed():
            pass  # these are read from the events
        case _:
            _store_identity_change(stored, event, position)


def _store_identity_change(stored: SqlAccounts, event: Event, position: int) -> None:
    db, tenant, name = stored.db, stored.tenant, event.subject.partition(":")[2]
    member = evolve_member(stored.members([name])[name], event)
    theirs = update(tables.identities).filter_by(tenant=tenant, name=name)
    db.execute(theirs.values(body=member.text()))
    _store_memberships(stored, member)
    if isinstance(event.fact, payloads.Invited | payloads.Rotated):
        _store_key(stored, name, event.fact.key)
    else:
        inviters.close_invitations(db, tenant, member)
    for support, it in revocations_in(member, event).items():
        _put(db, tables.revocations, {"tenant": tenant, "support": support}, body=it.text())
        db.execute(delete(tables.appointments).filter_by(tenant=tenant, key=support))
        outbox.enqueue_dependents(db, tenant, position, support)
    recount_waits(stored, name)
    announce(db, chain_topic(tenant))


def _store_key(stored: SqlAccounts, identity: str, key: PublicKey) -> None:
    row = {"id": key.id, "identity": identity, "handle": key.credential or key.id}
    stored.db.execute(insert(tables.public_keys), row | {"tenant": stored.tenant})


def _store_memberships(stored: SqlAccounts, member: Member) -> None:
    theirs = {"tenant": stored.tenant, "identity": member.name}
    stored.db.execute(delete(tables.memberships).filter_by(**theirs))
    if member.groups and not member.revoked:
        rows = [theirs | {"team": group} for group in member.groups]
        stored.db.execute(insert(tables.memberships), rows)


def _count_rates(stored: SqlAccounts, agent: str, rates: dict[str, int], position: int) -> None:
    if not rates:
        return
    now, uses = datetime.now(UTC), tables.rate_uses  # not the event's time, which may be older
    theirs = {"tenant": stored.tenant, "agent": agent}
    stored.db.execute(delete(uses).filter_by(**theirs).where(uses.c.until <= to_iso(now)))
    until = {rule: to_iso(now + timedelta(seconds=seconds)) for rule, seconds in rates.items()}
    rows = [theirs | {"position": position, "rule": rule, "until": until[rule]} for rule in rates]
    stored.db.execute(insert(uses), rows)


def _put(db: Connection, table: Table, key: dict[str, Any], **values: object) -> None:
    """Insert a row, replacing any with that primary key."""
    db.execute(delete(table).filter_by(**key))
    add(db, table, key | values)


def _save(
    stored: SqlAccounts, table: Table, name: str, row: dict[str, Any], new_at: int | None
) -> None:
    if new_at is None:
        run(stored.db, _UPDATES[table], row | {"this": name})
    else:
        add(stored.db, table, row | {"id": name, "tenant": stored.tenant, "position": new_at})
