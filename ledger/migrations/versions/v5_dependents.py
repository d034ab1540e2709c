"""Indexes for revocation and for paging through a link's events, and the table `pending`.

It reads the stored JSON itself, so that later changes to the models cannot change what it does.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "v5"
down_revision = "v4"

_AT_ONCE = 200


def upgrade() -> None:
    dependents = op.create_table(
        "dependents",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("tenant", "dependency", "subject")),
        sa.PrimaryKeyConstraint("tenant", "dependency", "subject", name="pk_dependents"),
        sqlite_with_rowid=False,
    )
    _fill(dependents, "links", "is_open", _identities_and_keys)
    _fill(dependents, "handoffs", "state = 'created'", _votes)
    _fill(dependents, "actions", "state IN ('waiting', 'approved')", _votes)
    op.create_index("appointments_by_key", "appointments", ["tenant", "key"])
    op.drop_index("events_by_link", "events")
    op.create_index("events_by_link", "events", ["tenant", "under", "position"])
    op.create_table(
        "pending",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("tenant", "kind", "id", "body")),
        sa.PrimaryKeyConstraint("tenant", "kind", "id", name="pk_pending"),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name="fk_pending_tenant"),
    )


def _identities_and_keys(link: Any) -> set[str]:
    return {f"identity:{link['holder']}", f"identity:{link['principal']}", *link["keys"]}


def _votes(pending: Any) -> set[str]:
    return {f"vote:{each['approver']}" for each in pending.get("approvals", ())}


def _fill(
    dependents: sa.Table, table: str, condition: str, read: Callable[[Any], Iterable[str]]
) -> None:
    source = sa.table(table, *map(sa.column, ("id", "tenant", "body")))
    page = sa.select(source).where(sa.text(condition)).order_by(source.c.id).limit(_AT_ONCE)
    db, last = op.get_bind(), ""
    while rows := db.execute(page.where(source.c.id > last)).all():
        last = rows[-1].id
        found = [
            {"tenant": row.tenant, "dependency": each, "subject": row.id}
            for row in rows
            for each in read(json.loads(row.body))
        ]
        if found:
            db.execute(sa.insert(dependents), found)
