"""Alembic migrations. A released one never changes; `upgrade` runs those that are missing."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from ..locks import lock_schema


def upgrade(connection: Connection) -> None:
    lock_schema(connection)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
