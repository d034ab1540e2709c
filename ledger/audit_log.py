"""The audit log: a Merkle tree over a tenant's events, extended in batches after they commit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from ..core.authority.refusals import Code, Refused, refuse
from ..core.base.encoding import to_base64
from ..core.crypto import merkle
from ..core.evidence.checkpoint import Checkpoint, leaf_of
from ..core.identity.service_keys import Keyring
from . import lookups
from .db.locks import lock_log
from .db.tables import checkpoints, events, log_nodes, tenants
from .db.wakeups import announce
from .write.appending import last_cursor

_BATCH_SIZE = 10_000  # rows
_NODES = (
    select(log_nodes.c.id, log_nodes.c.hash)
    .filter_by(tenant=bindparam("tenant"))
    .where(log_nodes.c.id.in_(bindparam("ids")))
)


class StoredCheckpoint(NamedTuple):
    size: int
    note: str


def latest_checkpoint(db: Connection, tenant: str) -> StoredCheckpoint:
    row = db.execute(select(*checkpoints.c["size", "note"]).filter_by(tenant=tenant)).first()
    return StoredCheckpoint(*row) if row else StoredCheckpoint(0, "")


def unnumbered_tenants(db: Connection) -> Sequence[str]:
    """Return the tenants that have events with no cursor."""
    waiting = exists().where(events.c.tenant == tenants.c.name, events.c.cursor.is_(None))
    return db.scalars(select(tenants.c.name).where(waiting)).all()


def lagging_tenants(db: Connection, only: str | None = None) -> Sequence[str]:
    """Return the tenants that have events beyond their checkpoint."""
    ours, size = events.c.tenant == tenants.c.name, func.coalesce(checkpoints.c.size, 0)
    unnumbered = exists().where(ours, events.c.cursor.is_(None))
    late = unnumbered | exists().where(ours, events.c.cursor > size)
    query = select(tenants.c.name).outerjoin(checkpoints).where(late)
    return db.scalars(query.where(tenants.c.name == only) if only else query).all()


def number(db: Connection, tenant: str) -> None:
    """Number all committed events. One statement sees whole commits, and those they depend on."""
    lock_log(db, tenant)
    rank = func.row_number().over(order_by=events.c.position).label("rank")
    new = select(events.c.position, rank).filter_by(tenant=tenant, cursor=None).subquery()
    numbering = (
        update(events)
        .where(events.c.tenant == tenant, events.c.position == new.c.position)
        .values(cursor=new.c.rank + last_cursor(db, tenant))
    )
    if subjects := set(db.scalars(numbering.returning(events.c.subject))):
        announce(db, (tenant,), *((tenant, subject) for subject in subjects))


def sequence(db: Connection, tenant: str, keyring: Keyring) -> None:
    """Add all committed events to the tree, and sign a checkpoint."""
    number(db, tenant)
    size, end = latest_checkpoint(db, tenant).size, last_cursor(db, tenant)
    if end <= size:
        return
    peaks = list(merkle.nodes_under(range(size)))
    tree = merkle.Frontier(size, map(_nodes(db, tenant, peaks).__getitem__, peaks))
    hashes = select(events.c.hash).filter_by(tenant=tenant).order_by(events.c.cursor)
    for start in range(size, end, _BATCH_SIZE):
        in_batch = events.c.cursor.between(start + 1, start + _BATCH_SIZE)
        batch = db.scalars(hashes.where(in_batch)).all()
        nodes = (node for each in batch for node in tree.append(leaf_of(each)).items())
        db.execute(insert(log_nodes), [{"tenant": tenant, "id": n, "hash": it} for n, it in nodes])

    trust = lookups.trust(db, tenant)
    assert trust, "a tenant with events has been bootstrapped"
    signer = keyring.signer(lookups.SqlRecords(db, tenant).service_keys(upto=tree.size))
    note = Checkpoint(trust.origin, tree.size, tree.root).signed_by(signer)
    db.execute(delete(checkpoints).filter_by(tenant=tenant))
    db.execute(insert(checkpoints).values(tenant=tenant, size=tree.size, note=note))


def proofs(db: Connection, tenant: str, paths: Sequence[list[range]]) -> list[tuple[str, ...]]:
    subtrees = {leaves for path in paths for leaves in path}
    nodes = _nodes(db, tenant, {node for each in subtrees for node in merkle.nodes_under(each)})
    hashes = {leaves: to_base64(merkle.hash_of(leaves, nodes)) for leaves in subtrees}
    return [tuple(hashes[leaves] for leaves in path) for path in paths]


def damaged_ledger(what: str) -> Refused:
    return refuse(Code.WRONG_STATE, f"the ledger is damaged: {what}", "Restore it from a backup.")


def _nodes(db: Connection, tenant: str, wanted: Iterable[int]) -> dict[int, bytes]:
    ids, found = sorted(wanted), dict[int, bytes]()
    for start in range(0, len(ids), _BATCH_SIZE):
        rows = db.execute(_NODES, {"tenant": tenant, "ids": ids[start : start + _BATCH_SIZE]})
        found |= {row.id: row.hash for row in rows}
    if len(found) < len(ids):
        raise damaged_ledger("a part of its log is missing")
    return found
