"""After an erasure on SQLite: removing its traces from the file and the write-ahead log.

`secure_delete` is not enough: a row that was moved between pages can leave a copy in the unused
part of one. So the file is rewritten. Until that is done, its `user_version` is not zero, so the
job survives a restart and any process can finish it.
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
    """False if it must be tried again, as when another program's snapshot needs the old pages.

    It waits only so many seconds for readers, since no write can pass meanwhile.
    """
    with engine.connect() as db:
        if not (erasures := _erasures(db)):
            return True
        try:
            # Behind a reader, each rewrite would only add a copy of the whole file to the log.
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
