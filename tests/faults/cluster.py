"""The service, PostgreSQL and Temporal as processes on loopback, with faults to inject."""

import asyncio
import secrets
import signal
import subprocess
from base64 import b64encode
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import httpx2
import psutil
from sqlalchemy import make_url
from temporalio.client import Client as TemporalClient

from handoff_workbench.benchmarks.servers import postgresql_files
from handoff_workbench.client._local.home import Home
from handoff_workbench.client._local.key_files import write_key
from handoff_workbench.ledger import Ledger
from handoff_workbench.service import temporal_server
from handoff_workbench.service.bootstrap import ServiceFiles
from handoff_workbench.service.settings import read_settings
from handoff_workbench.service.temporal_binary import find_temporal

from .. import servers
from ..live import eventually
from ..programs import BIN, environment, run, still_running
from ..tenant import HELD, Tenant

LOOPBACK = temporal_server.LOOPBACK


class Process:
    def __init__(self, command, answers, **options):
        self.command, self.answers, self.options = command, answers, options
        self.popen = None

    async def start(self):
        async def is_up():
            if self.popen is None or self.popen.poll() is not None:  # what it needs may be down
                self.popen = await asyncio.to_thread(subprocess.Popen, self.command, **self.options)
            with suppress(httpx2.TransportError, RuntimeError):
                return await self.answers()
            return await asyncio.sleep(0.2)

        await eventually(is_up)

    def send(self, number):
        """Signal the process and its children: PostgreSQL has one for each connection."""
        family = []
        with suppress(psutil.NoSuchProcess):
            if self.popen and self.popen.poll() is None:
                parent = psutil.Process(self.popen.pid)
                parent.send_signal(signal.SIGSTOP if number == signal.SIGKILL else number)
                family = [parent, *parent.children(recursive=True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(number)
        return family

    async def end(self):
        family = self.send(signal.SIGKILL)
        while still_running(family):  # noqa: ASYNC110 - we watch other processes
            await asyncio.sleep(0.02)
        if self.popen:
            self.popen.wait()

    async def kill(self, seconds):
        await self.end()
        await asyncio.sleep(seconds)
        await self.start()

    async def stop(self, seconds):
        self.send(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.send(signal.SIGCONT)


class Relay:
    """A TCP relay to a port, which can be cut."""

    def __init__(self, target):
        self.target, self.ends, self.is_cut = target, set(), False

    async def open(self, stack):
        server = await asyncio.start_server(self._relay, LOOPBACK, 0)
        stack.callback(server.close)
        stack.callback(self._drop)
        self.port = server.sockets[0].getsockname()[1]
        return self

    async def cut(self, seconds):
        """Drop replies first, so that some writes take effect without the caller knowing."""
        self.is_cut = True
        await asyncio.sleep(seconds)
        self._drop()
        self.is_cut = False

    def _drop(self):
        for each in self.ends:
            each.transport.abort()

    async def _relay(self, asked, answer):
        async def pass_on(source, sink):
            with suppress(OSError), closing(sink):
                while data := await source.read(65536):
                    if not (self.is_cut and sink is answer):
                        sink.write(data)
                        await sink.drain()

        with suppress(OSError), closing(answer):
            answered, ask = await asyncio.open_connection(LOOPBACK, self.target)
            self.ends |= {answer, ask}
            await asyncio.gather(pass_on(asked, ask), pass_on(answered, answer))
            self.ends -= {answer, ask}


class Cluster:
    """The processes and TCP relays, listed by kind. `tenant` reads the database directly."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.processes, self.relays = {"api": [], "worker": []}, {"api": []}
        self.http = httpx2.AsyncClient(timeout=8, trust_env=False)
        stack.push_async_callback(self.http.aclose)

    @property
    def urls(self):
        return [f"http://{LOOPBACK}:{relay.port}" for relay in self.relays["api"]]

    async def start(self, each, **settings):
        database, temporal = await asyncio.gather(self._postgresql(), self._temporal())
        settings |= {
            "HANDOFF_HOME": str(self.folder / "home"),
            "HANDOFF_DATABASE_URL": database,
            "HANDOFF_TEMPORAL_ADDRESS": temporal,
            "HANDOFF_PAYLOAD_KEYS": b64encode(secrets.token_bytes(32)).decode(),
        }
        self.settings = settings
        await asyncio.to_thread(run, ["init", "--as=admin"], **settings)
        await asyncio.to_thread(run, ["register-attributes"], **settings)
        for key_id, key in HELD.items():
            write_key(ServiceFiles(Home(self.folder / "home")).key_file(key_id), "service", key)
        ledger = self.stack.enter_context(closing(Ledger(self.database)))
        self.tenant = await Tenant.bootstrap(ledger, self.database)
        await asyncio.gather(
            *(self._handoff(kind, n) for kind in ("api", "worker") for n in range(each))
        )

    async def _postgresql(self):
        files = postgresql_files(servers.postgresql_programs())
        command, options, self.database = self.stack.enter_context(files)

        async def answers():
            probe = await asyncio.create_subprocess_exec(
                servers.postgresql_program("pg_isready"), "-qd", self.database
            )
            return await probe.wait() == 0

        url = make_url(self.database)
        self.processes["postgresql"] = [await self._started(Process(command, answers, **options))]
        self.relays["postgresql"] = [relay := await Relay(url.port).open(self.stack)]
        return url.set(port=relay.port).render_as_string(hide_password=False)

    async def _temporal(self):
        (port,) = temporal_server.free_ports((0,))
        command = [await find_temporal(read_settings()), "server", "start-dev", "--headless"]
        command += [f"--ip={LOOPBACK}", f"--port={port}", f"-f{self.folder}/temporal.db"]

        async def answers():
            self.temporal = await TemporalClient.connect(f"{LOOPBACK}:{port}")
            return True

        server = Process([*command, *temporal_server.FLAGS], answers, **self._log("temporal"))
        self.processes["temporal"] = [await self._started(server)]
        self.relays["temporal"] = [relay := await Relay(port).open(self.stack)]
        return f"{LOOPBACK}:{relay.port}"

    async def _handoff(self, kind, number):
        port, watch = temporal_server.free_ports((0, 0))

        async def answers():
            return (await self.http.get(f"{process.watch}/healthz")).is_success

        env = environment(**self.settings, HANDOFF_PORT=f"{port}", HANDOFF_METRICS_PORT=f"{watch}")
        process = Process(
            [BIN / "handoff", kind], answers, env=env, **self._log(f"{kind}-{number}")
        )
        process.watch, process.log = (
            f"http://{LOOPBACK}:{watch}",
            self.folder / f"{kind}-{number}.log",
        )
        self.processes[kind].append(process)
        if kind == "api":
            self.relays["api"].append(await Relay(port).open(self.stack))
        await self._started(process)

    async def _started(self, process):
        self.stack.push_async_callback(process.end)
        await process.start()
        return process

    def _log(self, name):
        log = self.stack.enter_context((self.folder / f"{name}.log").open("ab"))
        return {"stdout": subprocess.DEVNULL, "stderr": log}


@asynccontextmanager
async def cluster(folder, each=2, **settings):
    async with AsyncExitStack() as stack:
        running = Cluster(folder, stack)
        await running.start(each, **settings)
        yield running
