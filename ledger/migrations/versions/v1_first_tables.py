"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tenants", *_text("name", "trust"), sa.PrimaryKeyConstraint("name", name="pk_tenants")
    )
    _of_tenant(
        "events",
        ["tenant", "position"],
        _required("position", sa.BigInteger),
        _required("number", sa.Integer),
        sa.Column("command", sa.Text),
        *_text("subject", "type", "hash", "body"),
        sa.UniqueConstraint("tenant", "subject", "number", name="uq_events_tenant_subject_number"),
    )
    _of_tenant(
        "commands",
        ["tenant", "digest"],
        *_text("digest", "signer", "key", "fingerprint", "outcome", "envelope"),
        sa.UniqueConstraint("tenant", "signer", "key", name="uq_commands_tenant_signer_key"),
    )
    _of_tenant("attachments", ["tenant", "handoff", "digest"], *_text("handoff", "digest", "body"))
    _of_tenant(
        "identities",
        ["tenant", "name"],
        _required("position", sa.BigInteger),
        *_text("name", "kind", "body"),
    )
    _of_tenant("public_keys", ["tenant", "id"], *_text("id", "identity"))
    _of_tenant(
        "grants",
        ["tenant", "id"],
        _required("position", sa.BigInteger),
        *_text("id", "holder", "issuer", "principal", "expires", "body"),
    )
    _of_tenant("policies", ["tenant", "version"], _required("version", sa.Integer), *_text("body"))
    _of_tenant(
        "handoffs",
        ["id"],
        _required("position", sa.BigInteger),
        _required("cursor", sa.BigInteger),
        *_text("id", "state", "owner", "sender", "receiver", "work", "body"),
        sa.Column("receipt", sa.Text),
    )
    op.create_table(
        "parties",
        *_text("handoff", "identity"),
        sa.PrimaryKeyConstraint("handoff", "identity", name="pk_parties"),
        sa.ForeignKeyConstraint(["handoff"], ["handoffs.id"], name="fk_parties_handoff"),
    )
    _of_tenant("answers", ["tenant", "digest"], *_text("digest", "signer", "keep_until", "outcome"))
    _of_tenant(
        "refusals",
        ["tenant", "handoff", "number"],
        _required("number", sa.BigInteger),
        _required("authentic", sa.Boolean),
        *_text("handoff", "body"),
    )
    op.create_index("grants_by_holder", "grants", ["tenant", "holder", "position"])
    op.create_index("handoffs_in_order", "handoffs", ["tenant", "position"])
    op.create_index("handoffs_by_state", "handoffs", ["tenant", "state", "position"])
    op.create_index("handoffs_by_receiver", "handoffs", ["tenant", "receiver", "state", "position"])
    op.create_index("handoffs_by_work", "handoffs", ["tenant", "work"])
    op.create_index("answers_by_age", "answers", ["keep_until"])


def _of_tenant(table: str, primary_key: list[str], *items: Any) -> None:
    op.create_table(
        table,
        *_text("tenant"),
        *items,
        sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name=f"fk_{table}_tenant"),
    )


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _text(*names: str) -> list[sa.Column[Any]]:
    return [_required(name, sa.Text) for name in names]
