"""Removing erased data from SQLite's file and write-ahead log.

`secure_delete` is not enough: a row that moved between pages can leave a copy in a page's unused
space. So the file is rewritten. Until then its `user_version` is not zero, so the job survives a
restart and any process can finish it.
"""

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import OperationalError

from .dialects import BUSY_SECONDS
from .wakeups import Topic, announce

DUE: Topic = ("", "scrub")


def mark_due(db: Connection) -> None:
    if db.dialect.name == "sqlite":
        db.exec_driver_sql(f"PRAGMA user_version={_erasures(db) + 1}")
        announce(db, DUE)


def scrub(engine: Engine, wait: float) -> bool:
    """Rewrite the file if due. Return False to be retried, as when a reader needs the old pages.

    Wait only `wait` seconds for readers, because writes are blocked meanwhile.
    """
    with engine.connect() as db:
        if not (erasures := _erasures(db)):
            return True
        try:
            # While a reader is open, each rewrite would only add a copy of the file to the log.
            if not _truncate_log(db, wait):
                return False
            db.exec_driver_sql("VACUUM")
            if not _truncate_log(db, max(wait, 1)):
                return False
            db.exec_driver_sql("BEGIN IMMEDIATE")
            if done := _erasures(db) == erasures:  # else another process has erased meanwhile
                db.exec_driver_sql("PRAGMA user_version=0")
            db.commit()
        except OperationalError:  # it is busy, or the disk has no room for the copy
            return False
        return done


def _truncate_log(db: Connection, wait: float) -> bool:
    db.exec_driver_sql(f"PRAGMA busy_timeout={int(wait * 1000)}")
    try:
        return not db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        db.exec_driver_sql(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")


def _erasures(db: Connection) -> int:
    count: int = db.exec_driver_sql("PRAGMA user_version").scalar_one()
    return count
