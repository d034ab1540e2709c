"""A throwaway PostgreSQL on loopback, from its installed programs. The tests use it too."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from ..service.temporal_server import free_ports

Command = Sequence[str | Path]


def find_program(name: str, *elsewhere: str | Path) -> Path | None:
    folders = [Path(sys.executable).parent, *os.get_exec_path(), *elsewhere]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def find_postgresql() -> Path | None:
    """Return the folder of PostgreSQL's programs."""
    initdb = find_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[::-1])
    return initdb.resolve().parent if initdb else None


@contextmanager
def postgresql_files(programs: Path) -> Iterator[tuple[Command, dict[str, Any], str]]:
    """Create a data folder. Yield the server's command, its `Popen` options and its URL."""
    (port,), password = free_ports((0,)), secrets.token_hex(12)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "password").write_text(password)
        quietly: dict[str, Any] = {"cwd": scratch, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(scratch, "nobody")
            quietly["user"] = "nobody"
        create = ["-Ddata", "-Utests", "--pwfile=password", "--auth=password", "-EUTF8", "-N"]
        subprocess.run([programs / "initdb", *create], check=True, **quietly)
        serve: Command = [programs / "postgres", "-Ddata", f"-p{port}", "-h127.0.0.1", "-k", ""]
        address = f"postgresql://tests:{password}@127.0.0.1:{port}/postgres"
        yield serve, quietly | {"stderr": subprocess.DEVNULL}, address


@contextmanager
def postgresql_server(programs: Path, *flags: str) -> Iterator[tuple[int, str]]:
    """Run a server, and yield its process id and URL."""
    with (
        postgresql_files(programs) as (command, options, address),
        started([*command, *flags], **options) as process,
    ):
        until_postgresql_answers(address)
        yield process.pid, address


def until_postgresql_answers(address: str) -> None:
    until_up(lambda: psycopg.connect(address).close(), psycopg.OperationalError)


@contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)  # PostgreSQL would wait for its clients on a SIGTERM


def until_up(probe: Callable[[], object], not_yet: type[Exception]) -> object:
    for _ in range(600):
        try:
            return probe()
        except not_yet:
            time.sleep(0.05)
    return probe()
