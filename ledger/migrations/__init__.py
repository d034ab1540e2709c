"""Alembic migrations. A released one never changes; `upgrade` runs those that are missing."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from ..db.locks import lock_schema


def upgrade(connection: Connection) -> None:
    lock_schema(connection)
    command.upgrade(_config(connection), "head")


def is_current(connection: Connection) -> bool:
    """Return whether the schema is current. Raise `CommandError` if its revision is unknown."""
    scripts = ScriptDirectory.from_config(_config(connection))
    stored = MigrationContext.configure(connection).get_current_revision()
    return stored is not None and scripts.get_revision(stored).is_head


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
