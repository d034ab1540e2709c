"""Finding out whether the database takes writes, and if not, why."""

import secrets

from sqlalchemy import Connection, select

from .tables import expiring_tokens, tenants


def try_writing(db: Connection) -> bool:
    """Add a row and delete it, so that the commit has to reach the disk and any replica.

    Return whether the ledger has a tenant.
    """
    name = secrets.token_hex()
    db.execute(expiring_tokens.insert().values(id=name, until="", body=""))
    db.execute(expiring_tokens.delete().filter_by(id=name))
    return db.scalar(select(tenants.c.name).limit(1)) is not None


def is_read_only(error: BaseException) -> bool:
    return _code(error).startswith(("SQLITE_READONLY", "25006"))


def is_full(error: BaseException) -> bool:
    """SQLite reports a quota or a limit on a file's size as a failed write."""
    return _code(error) in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "53100")


def _code(error: BaseException) -> str:
    """Return the driver's code for a SQLAlchemy error, or for an error that wraps one."""
    cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", None)
    return getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None) or ""
