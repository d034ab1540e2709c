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

from ..client._local.files import display_path, write_file
from ..core.base.encoding import digest
from ..ledger import Ledger, backlog
from .errors import CannotRun
from .temporal_server import DATABASE, stop_orphan, temporal_server

_log = logging.getLogger(__name__)
_DAMAGED = "damaged"
_SET_ASIDE = "temporal-old-"
_HANDOFF_ID = re.compile(rb"h_[a-z2-7]{20}")
_COLUMNS = """
    SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL %' AND t.name NOT LIKE 'sqlite%'
    ORDER BY 1, 2
"""


async def set_aside_if_unusable(binary: Path, folder: Path) -> None:
    """Compare the file with one that this program creates, since versions do not tell schemas."""
    stop_orphan(folder)
    if not (file := folder / DATABASE).exists():
        return
    version, found = await asyncio.gather(
        asyncio.to_thread(_version, binary), asyncio.to_thread(_schema, file)
    )
    if _known(folder).get("version") != version:
        with tempfile.TemporaryDirectory() as scratch:
            async with temporal_server(binary, Path(scratch), ui=False):
                await remember_schema(binary, Path(scratch), save_in=folder)
    if _known(folder).get("schema") == found:
        return
    kept = folder / f"{_SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    kept.mkdir()
    for suffix in ("-shm", "-wal", "-journal", ""):  # no log may outlast its file, even in a crash
        with suppress(FileNotFoundError):
            (folder / f"{DATABASE}{suffix}").rename(kept / f"{DATABASE}{suffix}")
    _log.warning(
        "Temporal's database %s, so it was moved to %s. Open handoffs resume from the ledger.",
        "is damaged" if found == _DAMAGED else f"does not have the tables that {binary} needs",
        display_path(kept),
    )


async def remember_schema(binary: Path, folder: Path, save_in: Path) -> None:
    """Record the schema of a file that the program has just created, to save a later start time."""
    version, schema = await asyncio.gather(
        asyncio.to_thread(_version, binary), asyncio.to_thread(_schema, folder / DATABASE)
    )
    write_file(save_in / "temporal-schema.json", json.dumps({"version": version, "schema": schema}))


class OldDatabases:
    """The files that were set aside. Each is kept until a handoff that it names is erased."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._folder, self._ledger = folder, ledger
        self._handoffs: dict[Path, set[str]] = {}

    async def delete_erased(self) -> None:
        if not (kept := list(self._folder.glob(f"{_SET_ASIDE}*"))):
            return
        erased = await self._ledger.read(backlog.erased_handoffs)
        for each in kept:
            if each not in self._handoffs:
                self._handoffs[each] = await asyncio.to_thread(_handoffs_in, each)
            if named := self._handoffs[each] & erased:
                shutil.rmtree(each)
                _log.warning("Deleted %s: %s is erased.", display_path(each), min(named))


def _handoffs_in(folder: Path) -> set[str]:
    """Search the bytes, which also works for a damaged file and for deleted rows."""
    found = set[bytes]()
    for path in folder.iterdir():
        if path.is_file() and path.stat().st_size:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as it,
            ):
                found.update(match[0] for match in _HANDOFF_ID.finditer(it))
    return {each.decode() for each in found}


def _known(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "temporal-schema.json").read_bytes()))
    return {}


def _version(binary: Path) -> str:
    try:
        return subprocess.run([binary, "--version"], capture_output=True, text=True).stdout.strip()
    except OSError as error:
        raise CannotRun(f"Cannot run {binary}: {error.strerror}.") from None


def _schema(file: Path) -> str:
    """Return a digest of the file's tables and columns, unless it is damaged."""
    try:
        with closing(sqlite3.connect(file)) as db:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return _DAMAGED
            return digest(json.dumps(db.execute(_COLUMNS).fetchall()).encode())
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            return _DAMAGED
        raise CannotRun(f"Cannot use {display_path(file)}: {error}.") from None
