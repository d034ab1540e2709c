"""A balance keeps the model use that is less than a minor unit, or beyond the budget."""

import sqlalchemy as sa
from alembic import op

revision = "v3"
down_revision = "v2"


def upgrade() -> None:
    for part in ("remainder", "excess", "excess_remainder"):
        op.add_column("budgets", sa.Column(part, sa.BigInteger, nullable=False, server_default="0"))
