"""A temporary `handoff up` to measure, and participants with enough budget to load it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx2
import psutil

from ..client import Client
from ..client._local.home import HOME_OVERRIDES, Home, LocalService
from ..client._transport.signer import Signer
from ..core.base.encoding import from_base64
from ..core.crypto.keys import PrivateKey
from ..core.protocol.batch import Request
from ..scenarios.participants import Participants, new_participants

HANDOFF = [sys.executable, "-m", "handoff_workbench.cli"]


@dataclass(frozen=True)
class Stack:
    home: Home
    local: LocalService
    processes: dict[str, psutil.Process]

    @property
    def ledger(self) -> Path:
        return self.home.path / "service/ledger.db"

    def cpu_ms(self) -> dict[str, int]:
        used = {name: sum(it.cpu_times()[:2]) for name, it in self.processes.items()}
        if postgresql := self.processes.get("postgresql"):  # it has a process for each connection
            used["postgresql"] += sum(postgresql.cpu_times()[2:4])  # those that have ended
            for child in postgresql.children():
                with suppress(psutil.NoSuchProcess):
                    used["postgresql"] += sum(child.cpu_times()[:2])
        return {name: round(1e3 * seconds) for name, seconds in used.items()}


@contextmanager
def throwaway_home() -> Iterator[tuple[Home, dict[str, str]]]:
    """Yield a temporary home, and the environment for the service's processes."""
    # Load goes only to our own stack.
    for variable in (*HOME_OVERRIDES, "HANDOFF_TEMPORAL_ADDRESS", "HANDOFF_DATABASE_URL"):
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory() as folder:
        settings = {"HANDOFF_HOME": folder, "HANDOFF_RATE_LIMIT": "1000000/minute"}
        yield Home(folder), os.environ | settings


@contextmanager
def throwaway_stack(
    files: int | None = None, log: IO[bytes] | None = None, /, **settings: str
) -> Iterator[Stack]:
    """`files` is a hard limit on the service's open files."""
    with throwaway_home() as (home, environment):
        command = [*HANDOFF, "up", "--port=0", "--json"]
        if files:
            command = ["sh", "-c", f'ulimit -n {files} && exec "$@"', "sh", *command]
        environment |= settings
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as up:
            try:
                local = LocalService.model_validate_json(next(iter(up.stdout or ()), b""))
                service = psutil.Process(up.pid)
                processes = {"service": service, "temporal": service.children()[0]}
                yield Stack(home, local, processes | {"driver": psutil.Process()})
            finally:
                up.terminate()


@asynccontextmanager
async def funded_participants(stack: Stack) -> AsyncIterator[Participants]:
    """Yield participants with enough budget for all the handoffs that are open at once."""
    async with new_participants(stack.home) as participants:
        (grant,) = await participants.triage.grants()
        for giver, given in ((None, grant.delegation.parent), (grant.giver, grant.id)):
            async with Client(giver, home=stack.home.path) as client:
                await client.top_up(str(given), {"money": "1000000 USD"})
        yield participants


@asynccontextmanager
async def signed_in(stack: Stack, name: str) -> AsyncIterator[httpx2.AsyncClient]:
    """Yield an HTTP client that has signed in by a link, as a browser does."""
    async with Client(name, home=stack.home.path) as client:
        once = PrivateKey(from_base64((await client.sign_in_link()).partition("#")[2], url=True))
    signer, key = Signer(stack.home.trust().tenant, name, once), PrivateKey.generate("Ed25519")
    rotate = signer.command("rotate", identity=name, replaces=once.public.id, public_key=key.public)
    origin = stack.local.url.replace("127.0.0.1", "localhost")
    async with httpx2.AsyncClient(
        base_url=origin, headers={"Origin": origin}, timeout=60, trust_env=False
    ) as http:
        joined = await http.post("/sign-in/join", content=Request(commands=(rotate,)).text())
        joined.raise_for_status()
        http.headers["Handoff-Viewer"] = f"{signer.tenant} {name}"
        yield http
