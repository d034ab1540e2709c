"""What differs between SQLite and PostgreSQL when connecting and beginning a transaction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from ...core.base.errors import InvalidInput

BUSY_SECONDS = 10

CONNECTION_OPTIONS: dict[str, Any] = {
    # A pooler may give each transaction another session, so keep no session state. There, a
    # prepared statement's name could refer to another client's statement.
    "prepare_threshold": None,
    # Without these, a silently dropped connection would be noticed only after hours.
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}


@dataclass(frozen=True)
class Database:
    engine: Engine
    name: str
    """The name to show in messages. It has no password."""
    readers: int
    writers: int
    begin_read: str
    begin_write: str


def sqlite(path: Path) -> Database:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        # No implicit transactions: each begins in the mode that it needs.
        connect_args={"isolation_level": None, "timeout": BUSY_SECONDS},
        paramstyle="named",  # as `statements` passes them
        pool_size=4,
        hide_parameters=True,  # errors are logged, and parameters hold context
    )
    event.listen(engine, "connect", _configure_sqlite)
    # The write lock is taken before the first read, so what a write reads cannot go stale.
    return Database(engine, str(path), 2, 1, "BEGIN", "BEGIN IMMEDIATE")


def postgresql(address: str) -> Database:
    url = postgresql_url(address)
    try:
        engine = create_engine(
            url,
            connect_args=CONNECTION_OPTIONS,
            pool_size=12,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise InvalidInput(
            'PostgreSQL needs an extra; in a clone: pip install ".[postgres]"'
        ) from None
    return Database(
        engine,
        url.set(drivername="postgresql", query={}).render_as_string(),
        readers=4,
        writers=8,
        begin_read="SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
        # Each statement must see everything committed before its locks were granted, and a frozen
        # process must not keep its locks.
        begin_write="SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
        " SET LOCAL idle_in_transaction_session_timeout = '10s'",
    )


def postgresql_url(address: str) -> URL:
    try:
        url = make_url(address.strip())
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        pass
    raise InvalidInput("write it like postgresql://USER:PASSWORD@HOST:5432/DATABASE")


def _configure_sqlite(connection: Any, _record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
