"""Run the whole service in one process and one home, with Temporal as a child process."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..client._local.files import display_path, write_file
from ..client._local.home import Home, LocalService
from ..core.base.errors import InvalidInput
from ..ledger import Ledger, LedgerError
from .bootstrap import ServiceFiles, set_up
from .components import LEDGER_TIMEOUT, Dependencies, relaying_wakeups, running_api, running_worker
from .errors import CannotRun
from .serving import listen
from .settings import Settings
from .temporal_binary import find_temporal
from .temporal_client import connect
from .temporal_database import OldDatabases, remember_schema, set_aside_if_unusable
from .temporal_server import DATABASE, TemporalServer, temporal_server

_log = logging.getLogger(__name__)
_RESTARTS_A_MINUTE = 3
_UNUSABLE_CHECKS = 20  # in a row, a second or more apart


class ChildTemporal:
    """Temporal's server, on a database that it can use. A restart keeps its ports."""

    def __init__(self, binary: Path, folder: Path, ui: bool) -> None:
        self._binary, self._folder, self._ui = binary, folder, ui
        self._running = AsyncExitStack()
        self._restarts: list[float] = []

    async def start(self, ports: tuple[int, int] | None = None) -> TemporalServer:
        binary, folder = self._binary, self._folder
        await set_aside_if_unusable(binary, folder)
        is_new = not (folder / DATABASE).exists()
        server = temporal_server(binary, folder, self._ui, ports)
        self.server = await self._running.enter_async_context(server)
        if is_new:
            await remember_schema(binary, folder, save_in=folder)
        return self.server

    async def restart(self) -> None:
        now = time.monotonic()
        self._restarts = [*(each for each in self._restarts if each > now - 60), now]
        if len(self._restarts) > _RESTARTS_A_MINUTE:
            self.server.require_alive()
        _log.warning("Temporal has stopped or cannot be used, and will restart.")
        await self.aclose()
        await self.start(self.server.ports)

    async def aclose(self) -> None:
        await self._running.aclose()


@dataclass(frozen=True)
class Stack:
    local: LocalService
    deps: Dependencies
    child: ChildTemporal | None
    old_databases: OldDatabases

    async def serve_forever(self) -> None:
        failed_checks = 0
        while True:
            try:
                await self.old_databases.delete_erased()
            except (LedgerError, OSError) as error:
                _log.warning("Cannot check Temporal's old databases for erased data: %s", error)
            await asyncio.sleep(1)
            if self.child:
                is_faulty = await self.deps.readiness.temporal_is_failing()
                failed_checks = failed_checks + 1 if is_faulty else 0
                if (
                    failed_checks >= _UNUSABLE_CHECKS
                    or self.child.server.process.poll() is not None
                ):
                    failed_checks = 0
                    await self.child.restart()


@asynccontextmanager
async def embedded(
    home: Home, settings: Settings, admin: str | None = None, ui: bool = True
) -> AsyncIterator[Stack]:
    files = ServiceFiles(home)
    async with AsyncExitStack() as stack:
        # The steps most likely to fail come first, before anything is created.
        stack.enter_context(home_lock(files))
        listener = stack.enter_context(listen(settings.port, settings.listen))
        settings = settings.model_copy(update={"port": listener.getsockname()[1]})
        child, server, address = None, None, settings.temporal_address
        if address is None:
            child = ChildTemporal(await find_temporal(settings), files.folder, ui)
            stack.push_async_callback(child.aclose)
            server = await child.start()
            address = server.address
        temporal = await connect(address, settings)

        ledger = Ledger(files.ledger(settings), timeout=LEDGER_TIMEOUT)
        stack.callback(ledger.close)
        first_admin, tenant, keyring = await set_up(files, ledger, admin)
        if admin and admin != first_admin:
            raise InvalidInput(
                f"{display_path(home.path)} was set up before, with {first_admin} as its first"
                " admin. Leave out --as, which only names that admin on the first run. Add a person"
                " with `handoff invite NAME`, or set HANDOFF_HOME to another folder."
            )
        await stack.enter_async_context(relaying_wakeups(settings, ledger))
        ui_url = server.ui if server else None
        deps = Dependencies(settings, ledger, tenant, keyring, temporal, ui_url)
        await stack.enter_async_context(running_worker(deps))
        local = LocalService(
            url=await stack.enter_async_context(running_api(deps, listener)),
            temporal_address=address,
            temporal_ui=ui_url,
            temporal_program=str(server.binary) if server else "temporal",
            task_queue=settings.task_queue,
            identity=first_admin,
        )
        write_file(home.local_file, local.text(indent=2) + "\n")
        yield Stack(local, deps, child, OldDatabases(files.folder, ledger))


@contextmanager
def home_lock(files: ServiceFiles) -> Iterator[None]:
    """Lock the home. The OS releases the lock on exit, so a SIGKILL needs no clean-up."""
    home = display_path(files.home.path)
    lock = FileLock(files.folder / "up.lock", blocking=False)
    files.make_folders()
    try:
        lock.acquire()
    except Timeout:
        local = files.home.local()
        raise CannotRun(
            f"`handoff up` is already running for {home}{f', at {local.url}' if local else ''}."
            " Use that one, stop it first, or set HANDOFF_HOME to another folder."
        ) from None
    except OSError as error:
        raise CannotRun(f"Cannot use {home}: {error.strerror}. Set HANDOFF_HOME.") from None
    try:
        yield
    finally:
        lock.release()
