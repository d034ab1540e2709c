"""What idle streams cost an unrelated commit, and what one agent's many streams cost the others."""

import asyncio
import multiprocessing
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import httpx2
import psutil

from ..client._local.home import Home
from ..monitoring.open_files import raise_file_limit
from ..scenarios.participants import APPROVER, PRINCIPAL, ScenarioEnv
from .bare import SIGNALS
from .lifecycles import Stepwise, stepwise
from .stack import Stack, funded_participants, throwaway_stack
from .timing import Figures, median, ratio

ROUNDS, LIFECYCLES = 5, 6
IDLE_LOOPS = 1_000
FILES, STREAMS, FLOOD_ROUNDS = 256, 260, 3

Load = Callable[[ScenarioEnv, AsyncExitStack], Awaitable[None]]

_NO_OFFERS = ("outsider", "specialist", APPROVER, PRINCIPAL)


async def measure() -> Figures:
    return await _wakeups() | await _few_files()


async def _wakeups() -> Figures:
    """Compare two services, of which only one has the idle loops."""
    async with AsyncExitStack() as running:
        pairs = []
        for _ in ("quiet", "busy"):
            stack = running.enter_context(throwaway_stack())
            participants = await running.enter_async_context(funded_participants(stack))
            pairs.append((stack, await running.enter_async_context(stepwise(participants))))
        async with _loaded(stack, _idle_loops):
            rounds = [[await _cpu_ms(*each) for each in pairs] for _ in range(1 + ROUNDS)]
            assert len(_sockets(stack.processes["service"], stack)) >= IDLE_LOOPS
    quiet, busy = zip(*rounds[1:], strict=True)
    return {"idle_loops_cpu_vs_none": ratio(busy, quiet), "idle_loops_cpu_ms": median(busy)}


async def _cpu_ms(stack: Stack, commands: Stepwise) -> float:
    """Return the service's CPU time for each command, with all that it did meanwhile."""
    before = stack.cpu_ms()["service"]
    for _ in range(LIFECYCLES):
        await commands.lifecycle()
    return (stack.cpu_ms()["service"] - before) / (LIFECYCLES * SIGNALS)


async def _few_files() -> Figures:
    idle, flooded = [], []
    with tempfile.TemporaryFile() as log, throwaway_stack(FILES, log) as stack:
        async with funded_participants(stack) as participants, stepwise(participants) as commands:
            for _ in range(FLOOD_ROUNDS):
                idle.append(await commands.command_seconds())
                async with _loaded(stack, _unshared_streams):
                    flooded.append(await commands.command_seconds())
            async with _loaded(stack, _waits_and_guards) as client:
                await asyncio.sleep(6)  # the service closes the connections that are not streams
                sockets = len(_sockets(client, stack))
        return {
            "command_beside_streams_vs_idle": ratio(flooded, idle),
            "sockets_for_waits_and_guards": sockets,
            "streams_log_bytes": log.seek(0, 2),
        }


def _sockets(process: psutil.Process, stack: Stack) -> list[object]:
    """Return the process's open connections to the API, at either end."""
    port, found = httpx2.URL(stack.local.url).port, process.net_connections()
    established = (each for each in found if each.status == psutil.CONN_ESTABLISHED)
    return [it for it in established if port in (*it.laddr[1:], *it.raddr[1:])]


@asynccontextmanager
async def _loaded(stack: Stack, load: Load) -> AsyncIterator[psutil.Process]:
    """Keep up a load from a process of its own."""
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=_run, args=(stack.home.path, load, ready), daemon=True)
    process.start()
    try:
        while not await asyncio.to_thread(ready.wait, 1):
            assert process.is_alive()
        yield psutil.Process(process.pid)
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def _run(path: Path, load: Load, ready: Event) -> None:
    async def hold() -> None:
        home = Home(path)
        async with AsyncExitStack() as held:
            await load(ScenarioEnv(home.url(), home.trust(), home.ensure_key), held)
            ready.set()
            await asyncio.sleep(600)

    raise_file_limit()
    asyncio.run(hold())


async def _idle_loops(env: ScenarioEnv, held: AsyncExitStack) -> None:
    """Give each loop a client of its own, and so a stream of its own."""
    loops = await held.enter_async_context(asyncio.TaskGroup())
    for number in range(IDLE_LOOPS):
        client = env.client(_NO_OFFERS[number % len(_NO_OFFERS)])
        await client.token()
        loops.create_task(_await(anext(client.offers())))
    await asyncio.sleep(2)


async def _unshared_streams(env: ScenarioEnv, held: AsyncExitStack) -> None:
    """Open all at once, as a client that shares none would, and keep trying the refused ones."""
    url, token = httpx2.URL(env.url), await env.client("outsider").token()
    request = (
        f"GET /v1/events HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: Bearer {token}\r\n\r\n"
    )

    async def keep_open(delay: float) -> None:
        while True:
            with suppress(ConnectionError):
                reader, writer = await asyncio.open_connection(url.host, url.port)
                with closing(writer):
                    writer.write(request.encode())
                    is_refused = b" 200 " not in await reader.readline()
                    await (asyncio.sleep(delay) if is_refused else reader.read())

    streams = await held.enter_async_context(asyncio.TaskGroup())
    for number in range(STREAMS):
        streams.create_task(keep_open(2 + 3 * number / STREAMS))
    await asyncio.sleep(2)


async def _waits_and_guards(env: ScenarioEnv, held: AsyncExitStack) -> None:
    client, waits = env.client("triage"), await held.enter_async_context(asyncio.TaskGroup())
    authority = {"allow": {"capabilities": "repo.read"}, "expires": "1h"}
    delegate = partial(client.delegate, to="reviewer", goal="Wait", authority=authority)
    for handoff in [await delegate() for _ in range(STREAMS)]:
        waits.create_task(handoff.wait())
    for _ in range(STREAMS):
        await held.enter_async_context(client.guard())


async def _await(work: Awaitable[object]) -> None:
    await work
