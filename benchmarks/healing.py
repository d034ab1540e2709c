"""The time from an empty Temporal's return to the first successful command, and wrong readiness.

The API and the worker are separate processes, and neither is restarted.
"""

import asyncio
import json
import subprocess
import tempfile
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import httpx2
from temporalio.client import Client as Temporal
from temporalio.service import RPCError

from ..client import Unreachable
from ..client._local.files import write_file
from ..client._local.home import Home, LocalService
from ..scenarios.participants import new_participants
from ..service.settings import read_settings
from ..service.temporal_binary import find_temporal
from ..service.temporal_server import LOOPBACK, free_ports, temporal_server
from ..workflows.signals import running_on
from .lifecycles import Stepwise, stepwise
from .servers import started
from .stack import HANDOFF, throwaway_home
from .timing import Figures, Work, median

ROUNDS = 3
OPEN_HANDOFFS = 50
OUTAGE_SECONDS = 3
PAUSE = 0.1  # seconds, between probes and between tries of a command

_AUTHORITY = {"allow": {"capabilities": "repo.read"}, "expires": "20m"}


async def measure() -> Figures:
    binary, (port, ui_port) = await find_temporal(read_settings()), free_ports((0, 0))
    rounds = []
    async with AsyncExitStack() as server:

        async def start_empty() -> None:
            folder = Path(server.enter_context(tempfile.TemporaryDirectory()))
            running = temporal_server(binary, folder, False, (port, ui_port))
            await server.enter_async_context(running)

        await start_empty()
        async with (
            _api_and_worker(f"{LOOPBACK}:{port}") as (home, local),
            new_participants(home) as participants,
            stepwise(participants) as commands,
        ):
            for _ in range(OPEN_HANDOFFS):
                await participants.triage.delegate(to="reviewer", goal="Wait", authority=_AUTHORITY)
            commands.connection.timeout = PAUSE  # so that the client's backoff is not measured
            for _ in range(ROUNDS):
                await server.aclose()
                rounds.append(await _round(local, commands, start_empty))
    first, resumed, asked, wrongly_ready, wrongly_unready = zip(*rounds, strict=True)
    return {
        "healing_first_command_seconds": median(first),
        "healing_all_workflows_seconds": median(resumed),
        "healing_readiness_answers": sum(asked),
        "healing_wrongly_ready": sum(wrongly_ready),
        "healing_wrongly_unready": sum(wrongly_unready),
    }


async def _round(
    local: LocalService, commands: Stepwise, start_empty: Work
) -> tuple[float, float, int, int, int]:
    answers: list[tuple[float, bool]] = []
    async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
        accepted = tasks.create_task(_first_accepted(commands))
        tasks.create_task(_probe(local.url, answers, accepted))
        await asyncio.sleep(OUTAGE_SECONDS)
        listening = tasks.create_task(_listening(local.temporal_address))
        resumed = tasks.create_task(_all_resumed(local, listening))
        await start_empty()
    back, (last_failed, succeeded) = listening.result(), accepted.result()
    return (
        succeeded - back,
        resumed.result() - back,
        len(answers),
        sum(is_ready and at < last_failed for at, is_ready in answers),
        sum(not is_ready and at > succeeded for at, is_ready in answers),
    )


async def _first_accepted(commands: Stepwise) -> tuple[float, float]:
    """Return when the last create that failed was sent, and when one was accepted."""
    last_failed = 0.0
    while True:
        sent = perf_counter()
        with suppress(Unreachable):
            await commands.lifecycle(steps=1)
            return last_failed, perf_counter()
        last_failed = sent
        await asyncio.sleep(PAUSE)


async def _probe(url: str, answers: list[tuple[float, bool]], accepted: asyncio.Task[Any]) -> None:
    """Note when each probe was sent, and its answer, until commands work and it says so."""
    async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:
        while not (accepted.done() and answers[-1][1]):
            sent = perf_counter()
            answers.append((sent, (await http.get(f"{url}/readyz")).is_success))
            await asyncio.sleep(PAUSE)


async def _listening(address: str) -> float:
    """Return when Temporal's port opens, which is well before it says that it has started."""
    host, _, port = address.rpartition(":")
    while True:
        with suppress(OSError):
            _, connection = await asyncio.open_connection(host, port)
            connection.close()
            return perf_counter()
        await asyncio.sleep(PAUSE / 10)


async def _all_resumed(local: LocalService, listening: Awaitable[float]) -> float:
    await listening
    temporal = await Temporal.connect(local.temporal_address, lazy=True)
    resumed = f"{running_on(local.task_queue)} AND HandoffState = 'created'"
    while True:
        with suppress(RuntimeError, RPCError):  # until it is healthy and has the search attribute
            if (await temporal.count_workflows(resumed)).count >= OPEN_HANDOFFS:
                return perf_counter()
        await asyncio.sleep(PAUSE)


@asynccontextmanager
async def _api_and_worker(address: str) -> AsyncIterator[tuple[Home, LocalService]]:
    async with AsyncExitStack() as running:
        home, environment = running.enter_context(throwaway_home())
        environment["HANDOFF_TEMPORAL_ADDRESS"] = address

        def start(*arguments: str) -> dict[str, str]:
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            command = started([*HANDOFF, *arguments, "--json"], env=environment, **output)
            return dict(json.loads(next(iter(running.enter_context(command).stdout or ()))))

        init = [*HANDOFF, "init", "--as=admin"]
        subprocess.run(init, env=environment, stdout=subprocess.DEVNULL, check=True)  # noqa: ASYNC221
        local = LocalService(
            url=start("api", "--port=0")["url"],
            task_queue=start("worker")["task_queue"],
            temporal_address=address,
            temporal_ui=None,
            temporal_program="temporal",
            identity="admin",
        )
        write_file(home.local_file, local.text())  # where the clients find the API
        yield home, local
