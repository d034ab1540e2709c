"""Keeping the search index up to date. Only a change of the text, or an approval, writes to it."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, Table, bindparam, delete, select

from ...core.protocol.events import Event, Voted
from ...core.state.action import ActionRecord
from ...core.state.handoff import Handoff
from ...core.views.words import approver_term, index_terms, party_term, search_text
from ..db.statements import add, run, scalar
from ..db.tables import actions, handoffs, search_terms

_DROP = delete(search_terms).filter_by(**{it.name: bindparam(it.name) for it in search_terms.c})
_POSITION = {
    table: select(table.c.position).filter_by(id=bindparam("id")) for table in (handoffs, actions)
}


def kind_of(table: Table) -> str:
    return table.name[0]


def position_of(db: Connection, table: Table, subject: str) -> int:
    position: int = scalar(db, _POSITION[table], {"id": subject})
    return position


def text_changed(before: Handoff | None, after: Handoff) -> bool:
    return before is None or (before.digest, before.receiver) != (after.digest, after.receiver)


def index_handoff(db: Connection, before: Handoff | None, after: Handoff) -> None:
    if text_changed(before, after):
        old = index_terms(search_text(before)) if before else set()
        new = index_terms(search_text(after))
        _write(db, handoffs, after.tenant, after.id, dropped=old - new, added=new - old)


def index_action(db: Connection, tenant: str, action: ActionRecord) -> None:
    _write(db, actions, tenant, action.id, dropped=(), added=action_terms(action))


def action_terms(action: ActionRecord) -> set[str]:
    parties = (action.guard, action.holder, action.giver, action.principal)
    return index_terms(search_text(action)) | set(map(party_term, parties))


def index_approvers(db: Connection, table: Table, events: Iterable[Event]) -> None:
    for event in events:
        if isinstance(event.fact, Voted) and event.actor:
            term = [approver_term(event.actor)]  # it is there if they approved an earlier revision
            _write(db, table, event.tenant, event.subject, dropped=term, added=term)


def _write(
    db: Connection,
    table: Table,
    tenant: str,
    subject: str,
    dropped: Collection[str],
    added: Collection[str],
) -> None:
    row = {"tenant": tenant, "kind": kind_of(table), "position": position_of(db, table, subject)}
    if dropped:
        run(db, _DROP, *(row | {"term": term} for term in dropped))
    if added:
        add(db, search_terms, *(row | {"term": term} for term in added))
