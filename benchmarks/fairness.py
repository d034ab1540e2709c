"""What one busy agent, and an unauthenticated flood, cost everyone else."""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from statistics import median as middle
from time import perf_counter
from urllib.parse import urlsplit

from ..client import Client
from ..client._local.home import Home
from ..client._transport.signer import Signer
from ..core.crypto.keys import PrivateKey
from ..core.protocol.batch import Request
from ..scenarios.participants import SENDER_AUTHORITY
from ..service.settings import Settings
from .postgresql import separate_processes
from .servers import find_postgresql
from .stack import Stack, funded_participants, throwaway_stack
from .timing import Figures, median, seconds

CREATES, IDLE_PROBES = 800, 10
FLOOD_CONNECTIONS, FLOOD_PROBES = 32, 10
FLOOD_LIMIT = "2000/hour"  # a flood reaches it on a slow machine too, and then stays over it
PAUSE = 0.1  # seconds between probes, in which the previous one's aftermath ends

_AUTHORITY = {"allow": {"capabilities": "repo.read"}, "expires": "1h"}
_Spans = dict[str, list[float]]


@dataclass(frozen=True)
class _Others:
    """An agent that creates handoffs one at a time, and an admin who revokes them."""

    agent: Client
    home: Home

    async def probe(self, until: Callable[[int], bool]) -> _Spans:
        spans: _Spans = defaultdict(list)
        while not (spans and until(len(spans["revoke"]))):
            began = perf_counter()
            sent = await self.agent.delegate(to="reviewer", goal="Probe", authority=_AUTHORITY)
            spans["command"].append(perf_counter() - began)
            await asyncio.sleep(PAUSE)
            # As `handoff revoke` does: one request, on a new connection and with no token.
            async with Client(home=self.home.path) as admin:
                spans["revoke"].append(await seconds(admin.revoke(sent.id, "Measuring")))
            await asyncio.sleep(PAUSE)
        return spans

    async def idle(self) -> _Spans:
        return await self.probe(lambda done: done == IDLE_PROBES)


async def measure() -> Figures:
    usual = {"HANDOFF_RATE_LIMIT": Settings.model_fields["rate_limit"].default}
    with throwaway_stack(**usual) as stack:
        async with _others(stack) as others:
            figures: Figures = {"busy_agent": await _busy_agent(stack, others)}
    with throwaway_stack(HANDOFF_RATE_LIMIT=FLOOD_LIMIT) as stack:
        async with _others(stack) as others:
            figures["flood"] = await _flood(stack, others)
    if not (programs := find_postgresql()):
        return figures | {"busy_agent_on_postgresql": "not measured: PostgreSQL is not installed"}
    async with separate_processes(programs) as stack, _others(stack) as others:
        return figures | {"busy_agent_on_postgresql": await _busy_agent(stack, others)}


@asynccontextmanager
async def _others(stack: Stack) -> AsyncIterator[_Others]:
    async with funded_participants(stack) as participants:
        await participants.principal.grant("specialist", SENDER_AUTHORITY)
        others = _Others(participants.specialist, stack.home)
        await others.probe(lambda done: done == 2)  # to warm up
        yield others


async def _busy_agent(stack: Stack, others: _Others) -> Figures:
    before = await others.idle()
    async with _load(stack, str(CREATES)) as lines:
        result = asyncio.ensure_future(lines.readline())
        busy = await others.probe(lambda _: result.done())
    after = await others.idle()
    idle = {name: before[name] + after[name] for name in before}
    return {
        **_ratios(busy, idle),
        **{f"slowest_{name}_ms": round(1e3 * max(spans)) for name, spans in busy.items()},
        **{f"idle_{name}_ms": median(spans, 1e3) for name, spans in idle.items()},
        **json.loads(result.result()),
    }


async def _flood(stack: Stack, others: _Others) -> Figures:
    idle = await others.idle()
    async with _load(stack, "flood") as lines:
        is_limited = asyncio.ensure_future(lines.readline())
        within = await others.probe(lambda _: is_limited.done())
        over = await others.probe(lambda done: done == FLOOD_PROBES)
    return {"within_its_limit": _ratios(within, idle), "over_its_limit": _ratios(over, idle)}


def _ratios(loaded: _Spans, idle: _Spans) -> Figures:
    return {f"{name}_vs_idle": median(loaded[name], 1 / middle(idle[name])) for name in idle}


@asynccontextmanager
async def _load(stack: Stack, what: str) -> AsyncIterator[asyncio.StreamReader]:
    """Run this module in a process of its own, and yield its output once its load begins."""
    command = (sys.executable, "-m", __name__, str(stack.home.path), what)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        assert process.stdout
        async with asyncio.timeout(600):
            if not await process.stdout.readline():
                raise RuntimeError("the load did not start")
            yield process.stdout
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _create_at_once(home: Home, count: int) -> None:
    async with Client("triage", home=home.path) as busy:
        print("started", flush=True)
        began = perf_counter()
        creates = (
            busy.delegate(to="reviewer", goal=f"Task {n}", authority=_AUTHORITY)
            for n in range(count)
        )
        results = await asyncio.gather(*creates, return_exceptions=True)
        failed = sum(isinstance(each, BaseException) for each in results)
        rate = round(count / (perf_counter() - began), 1)
        print(json.dumps({"failed_creates": failed, "creates_per_second": rate}), flush=True)


async def _send_forgeries(home: Home) -> None:
    """Send a forged revocation as fast as it is answered, and ignore `Retry-After`."""
    forger, url = Signer(home.trust().tenant, "admin", PrivateKey.generate()), urlsplit(home.url())
    forged = forger.command("revoke_identity", identity="triage", reason="Forged")
    body = Request(commands=(forged,)).text()
    head = f"POST /v1/commands HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}"
    request, is_limited = f"{head}\r\n\r\n{body}".encode(), asyncio.Event()

    async def keep_sending() -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        while True:
            writer.write(request)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(headers.partition(b"content-length:")[2].split()[0])
            if b"more requests than the limit" in await reader.readexactly(length):
                is_limited.set()

    print("started", flush=True)
    async with asyncio.timeout(600), asyncio.TaskGroup() as senders:
        for _ in range(FLOOD_CONNECTIONS):
            senders.create_task(keep_sending())
        await is_limited.wait()
        print("limited", flush=True)


if __name__ == "__main__":
    place, load = Home(sys.argv[1]), sys.argv[2]
    asyncio.run(_send_forgeries(place) if load == "flood" else _create_at_once(place, int(load)))
