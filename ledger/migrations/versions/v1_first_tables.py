"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "v1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tenants",
        *_text("name", "trust"),
        sa.Column("own", sa.Boolean),
        sa.PrimaryKeyConstraint("name", name="pk_tenants"),
        sa.UniqueConstraint("own", name="uq_tenants_own"),
    )
    _of_tenant(
        "events",
        ["tenant", "position"],
        _required("position", sa.BigInteger),
        _required("number", sa.Integer),
        sa.Column("cursor", sa.BigInteger),
        *(sa.Column(name, sa.Text) for name in ("command", "actor", "under")),
        *_text("subject", "type", "hash", "body"),
        sa.UniqueConstraint("tenant", "subject", "number", name="uq_events_tenant_subject_number"),
    )
    _of_tenant(
        "commands",
        ["tenant", "digest"],
        *_text("digest", "signer", "key", "fingerprint", "outcome", "envelope"),
        sa.UniqueConstraint("tenant", "signer", "key", name="uq_commands_tenant_signer_key"),
    )
    _of_tenant(
        "log_nodes",
        ["tenant", "id"],
        _required("id", sa.BigInteger),
        _required("hash", sa.LargeBinary),
    )
    _of_tenant("checkpoints", ["tenant"], _required("size", sa.BigInteger), *_text("note"))
    _of_tenant("attachments", ["tenant", "subject", "digest"], *_text("subject", "digest", "body"))
    _of_tenant(
        "identities",
        ["tenant", "name"],
        _required("position", sa.BigInteger),
        *_text("name", "kind", "body"),
    )
    _of_tenant(
        "destinations",
        ["tenant", "name"],
        _required("position", sa.BigInteger),
        *_text("name", "body"),
        sa.Column("last", sa.Text),
    )
    _of_tenant("memberships", ["tenant", "team", "identity"], *_text("team", "identity"))
    _of_tenant("public_keys", ["tenant", "id"], *_text("id", "identity", "handle"))
    _of_tenant(
        "grants",
        ["tenant", "id"],
        _required("position", sa.BigInteger),
        *_text("id", "holder", "giver", "principal", "state", "expires", "body"),
    )
    _of_tenant(
        "policies",
        ["tenant", "version"],
        _required("version", sa.BigInteger),
        _required("position", sa.BigInteger),
        *_text("body"),
    )
    _of_tenant(
        "handoffs",
        ["id"],
        _required("position", sa.BigInteger),
        *_text("id", "state", "owner", "sender", "receiver", "work", "created", "updated"),
        *_text("words", "body"),
        sa.Column("trace", sa.Text),
        sa.Column("receipt", sa.Text),
        sa.Column("heartbeat", sa.Text),
    )
    _of_tenant(
        "parties",
        ["handoff", "identity"],
        _required("position", sa.BigInteger),
        *_text("handoff", "identity", "state"),
        _required("is_cast", sa.Boolean),
        _required("receives", sa.Boolean),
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
    _of_tenant(
        "templates",
        ["tenant", "name", "version"],
        _required("version", sa.BigInteger),
        _required("position", sa.BigInteger),
        *_text("name", "body"),
    )
    _of_tenant("sources", ["tenant", "name"], *_text("name", "body"))
    _of_tenant("revocations", ["tenant", "support"], *_text("support", "body"))
    _of_tenant(
        "links",
        ["id"],
        _required("position", sa.BigInteger),
        _required("is_open", sa.Boolean),
        _required("is_transfer", sa.Boolean),
        sa.Column("parent", sa.Text),
        *_text("id", "top", "body"),
    )
    parts = ("total", "spent", "unsettled", "delegated", "returned")
    _of_tenant(
        "budgets",
        ["tenant", "link", "counter"],
        *_text("link", "counter"),
        sa.Column("currency", sa.Text),
        *(_required(part, sa.BigInteger) for part in parts),
        sa.CheckConstraint(
            "spent + unsettled + delegated + returned <= total", name="ck_budgets_no_overdraft"
        ),
        sa.CheckConstraint(
            " AND ".join(f"{part} >= 0" for part in parts[1:]), name="ck_budgets_not_negative"
        ),
    )
    _of_tenant(
        "actions",
        ["id"],
        _required("position", sa.BigInteger),
        sa.Column("due", sa.Text),
        *_text("id", "link", "guard", "holder", "giver", "principal", "state", "body"),
    )
    _of_tenant("appointments", ["tenant", "link", "guard", "key"], *_text("link", "guard", "key"))
    _of_tenant(
        "reports",
        ["tenant", "position"],
        _required("position", sa.BigInteger),
        *_text("link", "subject", "guard", "at"),
    )
    _of_tenant(
        "rate_uses",
        ["tenant", "position", "rule"],
        _required("position", sa.BigInteger),
        *_text("rule", "agent", "until"),
    )
    _of_tenant(
        "nudges",
        ["tenant", "position", "subject"],
        _required("position", sa.BigInteger),
        *_text("subject"),
    )
    op.create_index("events_in_the_log", "events", ["tenant", "cursor"], unique=True)
    op.create_index("events_by_link", "events", ["tenant", "under"])
    op.create_index("events_by_actor", "events", ["tenant", "actor", "type"])
    op.create_table(
        "tickets",
        *_text("id", "until", "body"),
        sa.Column("holder", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_tickets"),
    )
    op.create_table(
        "sandboxes",
        *_text("name", "owner", "visitor", "key", "seed", "until"),
        _required("is_ready", sa.Boolean),
        *(_required(name, sa.BigInteger) for name in ("requests", "bytes")),
        sa.PrimaryKeyConstraint("name", name="pk_sandboxes"),
    )
    op.create_index("tickets_by_age", "tickets", ["until"])
    op.create_index("tickets_by_holder", "tickets", ["holder"])
    op.create_index("public_keys_by_handle", "public_keys", ["handle"])
    op.create_index("links_by_parent", "links", ["parent", "is_open"])
    op.create_index("links_transfers", "links", ["parent", "is_transfer"])
    op.create_index("links_open", "links", ["tenant", "is_open"])
    op.create_index("actions_in_order", "actions", ["tenant", "position"])
    op.create_index("actions_by_link", "actions", ["link", "tenant", "position"])
    op.create_index("actions_by_state", "actions", ["tenant", "state", "position"])
    op.create_index("actions_by_due", "actions", ["due"])
    op.create_index("reports_by_link", "reports", ["link", "tenant", "position"])
    op.create_index("rate_uses_by_agent", "rate_uses", ["tenant", "agent", "until"])
    op.create_index("grants_by_expiry", "grants", ["state", "expires"])
    op.create_index("grants_by_holder", "grants", ["tenant", "holder", "position"])
    op.create_index("handoffs_by_state", "handoffs", ["tenant", "state", "position"])
    for column in ("owner", "sender", "receiver", "work", "trace"):
        op.create_index(
            f"handoffs_by_{column}", "handoffs", ["tenant", column, "state", "position"]
        )
    op.create_index(
        "parties_by_identity", "parties", ["tenant", "identity", "receives", "state", "position"]
    )
    op.create_index("answers_by_age", "answers", ["tenant", "keep_until"])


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
