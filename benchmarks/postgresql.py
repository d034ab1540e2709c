"""The lifecycle figures in a production setup: PostgreSQL, and separate API and worker."""

import json
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil

from ..client._local.files import write_file
from ..client._local.home import LocalService
from ..service.settings import read_settings
from ..service.temporal_binary import find_temporal
from ..service.temporal_server import temporal_server
from .lifecycles import measure_on
from .servers import find_postgresql, postgresql_server, started
from .stack import HANDOFF, Stack, throwaway_home
from .timing import Figures


async def measure() -> Figures:
    if not (programs := find_postgresql()):
        return {"on_postgresql": "not measured: PostgreSQL is not installed"}
    async with separate_processes(programs) as stack:
        return {"on_postgresql": await measure_on(stack)}


@asynccontextmanager
async def separate_processes(programs: Path) -> AsyncIterator[Stack]:
    async with AsyncExitStack() as running:
        home, environment = running.enter_context(throwaway_home())
        postgresql, database = running.enter_context(postgresql_server(programs))  # with fsync
        binary = await find_temporal(read_settings())
        temporal = await running.enter_async_context(temporal_server(binary, home.path, ui=False))
        environment["HANDOFF_DATABASE_URL"] = database
        environment["HANDOFF_TEMPORAL_ADDRESS"] = temporal.address
        ids = {"postgresql": postgresql, "temporal": temporal.process.pid}

        def start(name: str, *options: str) -> dict[str, str]:
            """Start a process, with production logging, and return its start-up message."""
            log, command = home.path / f"{name}.log", [*HANDOFF, name, *options, "--json"]
            with log.open("wb") as errors:
                process = running.enter_context(
                    started(command, env=environment, stdout=subprocess.PIPE, stderr=errors)
                )
            if not (line := next(iter(process.stdout or ()), None)):
                raise RuntimeError(f"handoff {name} did not start: {log.read_text()}")
            ids[name] = process.pid
            return dict(json.loads(line))

        init = [*HANDOFF, "init", "--as=admin"]
        subprocess.run(init, env=environment, stdout=subprocess.DEVNULL, check=True)  # noqa: ASYNC221
        local = LocalService(
            url=start("api", "--port=0")["url"],
            task_queue=start("worker")["task_queue"],
            temporal_address=temporal.address,
            temporal_ui=None,
            temporal_program=str(binary),
            identity="admin",
        )
        write_file(home.local_file, local.text())  # where the clients find the API
        processes = {name: psutil.Process(pid) for name, pid in ids.items()}
        yield Stack(home, local, processes | {"driver": psutil.Process()})
