"""Each event's row names the version of the rules that decided it."""

import sqlalchemy as sa
from alembic import op

revision = "v2"
down_revision = "v1"


def upgrade() -> None:
    op.add_column("events", sa.Column("rules", sa.Integer, nullable=False, server_default="1"))
    # With no default, a process of the old release that still runs can add no event. One decided
    # under the old rules, after any under the new, would fail every later audit.
    with op.batch_alter_table("events") as events:
        events.alter_column("rules", server_default=None)
    for table in ("answers", "refusals"):
        op.add_column(table, sa.Column("venue", sa.Text))
    op.create_table(
        "salts",
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("has_v1_actions", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "subject", name="pk_salts"),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name="fk_salts_tenant"),
    )
    op.create_table(
        "uploads",
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("command", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("until", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "command", name="pk_uploads"),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name="fk_uploads_tenant"),
    )
