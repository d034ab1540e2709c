"""Run Temporal's development server as a child process that stops when this one does."""

import asyncio
import ctypes
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..core.base.text import visible
from .errors import CannotRun

LOOPBACK = "127.0.0.1"
DATABASE = "temporal.db"

_USUAL_PORTS = (7233, 8233)
_START_SECONDS, _STOP_SECONDS = 60, 3
_TRIES = 3  # a port that was free may be taken before the server binds it
FLAGS = (
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",  # a signal that was acknowledged survives a crash
    "--sqlite-pragma=secure_delete=ON",  # a history that is deleted is also overwritten
    # Without these two, each step waits about 100 ms on a queue's poll limit.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=2000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",  # or it phones home daily
    "--log-level=warn",
)


@dataclass(frozen=True)
class TemporalServer:
    binary: Path
    address: str
    ui: str | None
    process: subprocess.Popen[bytes]
    log: Path
    ports: tuple[int, int]

    def log_lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            message = next((line for line in self.log_lines() if line.startswith("Error")), "")
            raise CannotRun(
                f"Temporal stopped (status {self.process.returncode}). {visible(message[:300])}\n"
                f"Nothing is lost: run this again. Its log is {self.log}."
            )


@asynccontextmanager
async def temporal_server(
    binary: Path, folder: Path, ui: bool, ports: tuple[int, int] | None = None
) -> AsyncIterator[TemporalServer]:
    """Run the server on a database file in `folder`, which no other process may use.

    For a restart, pass the `ports` that it had.
    """
    stop_orphan(folder)
    for tries_left in reversed(range(_TRIES)):
        with _running(_spawn(binary, folder, ui, ports), folder / "temporal.pid") as server:
            try:
                await _until_listening(server)
            except CannotRun:
                if tries_left and b"address already in use" in server.log.read_bytes():
                    continue
                raise
            yield server
            return


@contextmanager
def _running(server: TemporalServer, pid_file: Path) -> Iterator[TemporalServer]:
    try:
        pid_file.write_text(str(server.process.pid))
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            if server.process.poll() is None:
                _stop(psutil.Process(server.process.pid))
        server.process.wait()
        pid_file.unlink(missing_ok=True)


def _spawn(binary: Path, folder: Path, ui: bool, ports: tuple[int, int] | None) -> TemporalServer:
    database, log = folder / DATABASE, folder / "temporal.log"
    # Only a server with a UI takes the default ports. A temporary one leaves them free.
    port, ui_port = ports or free_ports(_USUAL_PORTS if ui else (0, 0))
    command = [str(binary), "server", "start-dev", f"--ip={LOOPBACK}", f"--port={port}", *FLAGS]
    command += [f"--db-filename={database}", f"--ui-port={ui_port}" if ui else "--headless"]
    try:
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C comes to us, and we stop things in order
                preexec_fn=_die_with_parent(),
            )
    except OSError as error:
        raise CannotRun(f"Cannot run {binary}: {error.strerror}.") from None
    ui_url = f"http://{LOOPBACK}:{ui_port}" if ui else None
    return TemporalServer(binary, f"{LOOPBACK}:{port}", ui_url, process, log, (port, ui_port))


async def _until_listening(server: TemporalServer) -> None:
    give_up, port = time.monotonic() + _START_SECONDS, server.address.rpartition(":")[2]
    while time.monotonic() < give_up:
        server.require_alive()
        # It prints its address only once its namespace is ready.
        if any("Server:" in line and port in line for line in server.log_lines()):
            return
        await asyncio.sleep(0.05)
    raise CannotRun(f"Temporal did not start in {_START_SECONDS} s. Its log is {server.log}.")


def free_ports(wanted: tuple[int, ...]) -> list[int]:
    ports = []
    with ExitStack() as held:  # all at once, so that no two are the same
        for port in wanted:
            try:
                probe = socket.create_server((LOOPBACK, port))
            except OSError:
                probe = socket.create_server((LOOPBACK, 0))
            ports.append(held.enter_context(probe).getsockname()[1])
    return ports


def _die_with_parent() -> Callable[[], object] | None:
    """On Linux, have the kernel kill the child when we die. Elsewhere `stop_orphan` does it."""
    if sys.platform != "linux":
        return None
    prctl, set_parent_death_signal = ctypes.CDLL(None).prctl, 1
    return lambda: prctl(set_parent_death_signal, signal.SIGKILL)


def stop_orphan(folder: Path) -> None:
    pid_file, database = folder / "temporal.pid", folder / DATABASE
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int(pid_file.read_text()))
        if f"--db-filename={database}" in process.cmdline():  # the pid may have been reused
            _stop(process)


def _stop(process: psutil.Process) -> None:
    for end in (process.terminate, process.kill):
        end()
        with suppress(psutil.TimeoutExpired):
            process.wait(_STOP_SECONDS)
            return
