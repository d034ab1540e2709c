"""Run the whole service in one process and one home, with Temporal as a child process."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from filelock import FileLock, Timeout

from ..client._local.files import display_path, write_file
from ..client._local.home import Home, LocalService
from ..ledger import Ledger
from .bootstrap import ServiceFiles, set_up
from .components import LEDGER_TIMEOUT, Dependencies, relaying_wakeups, running_api, running_worker
from .errors import CannotRun
from .serving import listen
from .settings import Settings
from .temporal_binary import find_temporal
from .temporal_client import connect
from .temporal_server import TemporalServer, temporal_server


@dataclass(frozen=True)
class Stack:
    local: LocalService
    deps: Dependencies
    server: TemporalServer | None

    async def serve_forever(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.server:
                self.server.require_alive()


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
        server, address = None, settings.temporal_address
        if address is None:
            binary = await find_temporal(settings)
            server = await stack.enter_async_context(temporal_server(binary, files.folder, ui))
            address = server.address
        temporal = await connect(address, settings)

        ledger = Ledger(files.ledger(settings), timeout=LEDGER_TIMEOUT)
        stack.callback(ledger.close)
        first_admin, tenant, keyring = await set_up(files, ledger, admin)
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
        yield Stack(local, deps, server)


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
