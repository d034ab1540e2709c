"""The embedded Temporal's database file, which the development server never migrates or repairs.

A file that it cannot use is set aside, and the worker restores the workflows from the ledger.
"""

import asyncio
import json
import logging
import mmap
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..client._local.files import display_path, write_file
from ..ledger import Ledger, backlog
from .errors import CannotRun
from .temporal_server import DATABASE, stop_orphan, temporal_server

_log = logging.getLogger(__name__)
_KNOWN = "temporal-schema.json"
_SET_ASIDE = "temporal-old-"
_HANDOFF_ID = re.compile(rb"h_[a-z2-7]{20}")
# Each kind of payload has two marks, since a page's end can split one. The last two are of an
# encrypted payload, which could hold anything.
_MAYBE_ATTACHMENTS = re.compile(
    rb'"attachments"\s*:\s*\[\s*[^\s\]]|"salt"\s*:|binary/handoff-sealed|encryption-key-id'
)
_COLUMNS = """
    SELECT t.name || '.' || c.name || ' ' || c.type
    FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL %' AND t.name NOT LIKE 'sqlite%'
"""


async def set_aside_if_unusable(binary: Path, folder: Path) -> None:
    """Compare the file with one that this program creates, since versions do not tell schemas.

    More tables do no harm: Temporal's own upgrades run the older server on the newer schema.
    """
    stop_orphan(folder)
    if not (file := folder / DATABASE).exists():
        return
    version, found = await asyncio.gather(
        asyncio.to_thread(_version, binary), asyncio.to_thread(_columns, file)
    )
    if _known(folder).get("version") != version:
        with tempfile.TemporaryDirectory() as scratch:
            async with temporal_server(binary, Path(scratch), ui=False):
                await remember_schema(binary, Path(scratch), save_in=folder)
    # No column is known if our SQLite cannot read even a new file. Then the file stays.
    if set(_known(folder).get("columns") or ()) <= set(found or ()):
        return
    _require_closed(file)
    kept = folder / f"{_SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    kept.mkdir()
    for suffix in ("-shm", "-wal", "-journal", ""):  # no log may outlast its file, even in a crash
        with suppress(FileNotFoundError):
            (folder / f"{DATABASE}{suffix}").rename(kept / f"{DATABASE}{suffix}")
    _log.warning(
        "Temporal's database %s, so it was moved to %s. Open handoffs resume from the ledger.",
        "is damaged" if found is None else f"does not have the tables that {binary} needs",
        display_path(kept),
    )


async def remember_schema(binary: Path, folder: Path, save_in: Path) -> None:
    """Record the schema of a file that the program has just created, to save a later start time."""
    version, columns = await asyncio.gather(
        asyncio.to_thread(_version, binary), asyncio.to_thread(_columns, folder / DATABASE)
    )
    write_file(save_in / _KNOWN, json.dumps({"version": version, "columns": columns}))


class OldDatabases:
    """The files that were set aside. They may hold the user's own workflows, so they are kept.

    One is deleted only if it may hold attachments, and a handoff that it names is erased.
    """

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._folder, self._ledger = folder, ledger
        self._at_risk: dict[Path, set[str]] = {}

    async def delete_erased(self) -> None:
        for each in filter(Path.is_dir, list(self._folder.glob(f"{_SET_ASIDE}*"))):
            if each not in self._at_risk:
                self._at_risk[each] = await asyncio.to_thread(_handoffs_at_risk, each)
            if not (named := self._at_risk[each]):
                continue
            if erased := named & await self._ledger.read(backlog.erased_handoffs):
                shutil.rmtree(each)
                _log.warning("Deleted %s: %s is erased.", display_path(each), min(erased))


def _handoffs_at_risk(folder: Path) -> set[str]:
    """Return the handoffs that the files name, if they may hold any attachment.

    It searches the bytes, which also works for a damaged file and for deleted rows.
    """
    found, has_attachments = set[bytes](), False
    for path in folder.iterdir():
        if path.is_file() and path.stat().st_size:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as it,
            ):
                found.update(match[0] for match in _HANDOFF_ID.finditer(it))
                has_attachments |= bool(_MAYBE_ATTACHMENTS.search(it))
    return {each.decode() for each in found} if has_attachments else set()


def _known(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _KNOWN).read_bytes()))
    return {}


def _version(binary: Path) -> str:
    try:
        return subprocess.run([binary, "--version"], capture_output=True, text=True).stdout.strip()
    except OSError as error:
        raise CannotRun(f"Cannot run {binary}: {error.strerror}.") from None


def _columns(file: Path) -> list[str] | None:
    """Return the columns of the file's tables, or None if it is damaged."""
    try:
        with closing(sqlite3.connect(file)) as db:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return None
            return sorted(column for (column,) in db.execute(_COLUMNS))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            return None
        raise CannotRun(f"Cannot use {display_path(file)}: {error}.") from None


def _require_closed(file: Path) -> None:
    """Any open connection to a file with a write-ahead log prevents an exclusive lock."""
    try:
        with closing(sqlite3.connect(file, timeout=0)) as db:
            db.execute("PRAGMA locking_mode=EXCLUSIVE")
            db.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise CannotRun(
                f"Temporal cannot use {display_path(file)}, and it cannot be moved aside while"
                " another program has it open. Stop that program, and run this again."
            ) from None
