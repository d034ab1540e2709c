"""Locks on PostgreSQL, held until the transaction ends. SQLite has one writer, and needs none.

They are always taken in this order, so no two transactions can wait for each other:

1. The tenant: shared, or exclusive to change an identity, a grant, a template or the policy.
2. The request's idempotency keys, since one may be used in two trees at once.
3. The tree, by its top handoff. Actions directly under a grant lock that grant.
4. The acting agent's rates, if the policy has any.
5. Rows of `budgets`, from a link up towards its root, and within one by the counter's name.
6. The tenant's refusals, if there is one to record.

The audit log has a lock too. Only the sequencer takes it, never a commit.
"""

import hashlib

from sqlalchemy import BigInteger, Connection, bindparam, func, select

from ...core.base.ids import is_handoff
from ...core.protocol.batch import Batch
from ...core.protocol.commands import Proposal
from .statements import run, scalar
from .tables import links

_NUMBER = bindparam("number", type_=BigInteger)
_EXCLUSIVE = select(func.pg_advisory_xact_lock(_NUMBER))
_SHARED = select(func.pg_advisory_xact_lock_shared(_NUMBER))
_TOP = select(links.c.top).filter_by(tenant=bindparam("tenant"), id=bindparam("id"))


class LockRace(Exception):
    """The link to lock was created concurrently. The transaction must start again."""


def lock_schema(db: Connection) -> None:
    _lock(db, "schema")


def lock_sandboxes(db: Connection) -> None:
    _lock(db, "sandboxes")


def lock_tenant(db: Connection, tenant: str) -> None:
    _lock(db, "tenant", tenant)


def lock_tree(db: Connection, tenant: str, link: str, batch: Batch | None = None) -> None:
    if db.dialect.name == "sqlite":
        return
    _lock(db, "tenant", tenant, shared=True)
    commands = batch.commands if batch else []
    for number in sorted(_number("key", tenant, each.signer, each.key) for each in commands):
        run(db, _EXCLUSIVE, {"number": number})
    if top := top_of(db, tenant, link):
        _lock(db, "tree", top)
        return
    # The link does not exist yet. Lock its own id last, to exclude other commands for that id.
    parents = (each.packet.parent.id for each in commands if isinstance(each, Proposal))
    parent = next(filter(is_handoff, parents), None)
    above = parent and top_of(db, tenant, parent)
    for name in filter(None, (above, link)):
        _lock(db, "tree", name)
    if top_of(db, tenant, link) or (parent and not above and top_of(db, tenant, parent)):
        raise LockRace


def lock_rates(db: Connection, tenant: str, agent: str) -> None:
    _lock(db, "rates", tenant, agent)


def lock_refusals(db: Connection, tenant: str) -> None:
    _lock(db, "refusals", tenant)


def lock_log(db: Connection, tenant: str) -> None:
    _lock(db, "log", tenant)


def top_of(db: Connection, tenant: str, link: str) -> str | None:
    top: str | None = scalar(db, _TOP, {"tenant": tenant, "id": link})
    return top


def _lock(db: Connection, *name: str, shared: bool = False) -> None:
    if db.dialect.name != "sqlite":
        run(db, _SHARED if shared else _EXCLUSIVE, {"number": _number(*name)})


def _number(*name: str) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(name).encode()).digest()[:8], signed=True)
