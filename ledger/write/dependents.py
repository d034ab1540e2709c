"""The index of what is open and depends on an identity, a key or a person's vote.

A change to an identity holds the tenant's lock, so it must read only what it affects.
"""

from sqlalchemy import Connection, bindparam, delete

from ...core.state.action import UNRESERVED, ActionRecord
from ...core.state.handoff import Handoff
from ...core.state.lifecycle import State
from ...core.terms.chains import LinkState
from ..db.statements import add, run
from ..db.tables import dependents

Dependent = LinkState | Handoff | ActionRecord

_DROP = delete(dependents).filter_by(**{it.name: bindparam(it.name) for it in dependents.c})


def vote_of(approver: str) -> str:
    return f"vote:{approver}"


def index_dependencies(
    db: Connection, tenant: str, before: Dependent | None, after: Dependent
) -> None:
    old, new = _dependencies(before) if before else set(), _dependencies(after)
    row = {"tenant": tenant, "subject": after.id}
    if dropped := old - new:
        run(db, _DROP, *(row | {"dependency": each} for each in dropped))
    if added := new - old:
        add(db, dependents, *(row | {"dependency": each} for each in added))


def _dependencies(it: Dependent) -> set[str]:
    if isinstance(it, LinkState):
        return set(it.depends_on) if it.is_open else set()
    is_pending = it.state is State.CREATED if isinstance(it, Handoff) else it.state in UNRESERVED
    return {vote_of(each.approver) for each in it.approvals} if is_pending else set()
