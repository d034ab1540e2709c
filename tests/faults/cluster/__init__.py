"""The service, PostgreSQL and Temporal as processes on loopback, with faults to inject."""

import asyncio
import secrets
import sys
from base64 import b64encode
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

import httpx2
from temporalio.client import Client as TemporalClient

from handoff_workbench.client._local.home import Home
from handoff_workbench.client._local.key_files import write_key
from handoff_workbench.ledger import Ledger
from handoff_workbench.service.bootstrap import ServiceFiles
from handoff_workbench.service.settings import read_settings
from handoff_workbench.service.temporal_binary import find_temporal
from handoff_workbench.service.temporal_server import FLAGS, LOOPBACK

from ...programs import environment
from ...tenant import HELD, Tenant
from .disks import Folder, SmallDisk
from .network import Balancer, Relay, Watcher
from .postgresql import PostgreSQL
from .processes import Process, free_port
from .traffic import ApiWatcher, PostgresqlWatcher, TemporalWatcher

_MAIN = "from handoff_workbench.cli.main import main\nmain()"
_READY = "readyz?exclude=temporal&exclude=worker"  # as the chart asks an API


class Cluster:
    """Each API and worker reaches PostgreSQL and Temporal through `relays` of its own."""

    def __init__(self, folder, stack, patch="", **settings):
        """`patch` is Python source that each API and worker of this checkout runs first."""
        self.folder, self.stack, self._patch = folder, stack, patch
        self.settings = settings | {
            "HANDOFF_HOME": str(folder / "home"),
            "HANDOFF_PAYLOAD_KEYS": b64encode(secrets.token_bytes(32)).decode(),
        }
        self.apis, self.workers, self._unanswered = [], [], set()
        self.http = httpx2.AsyncClient(timeout=8, trust_env=False)
        stack.push_async_callback(self.http.aclose)

    @property
    def processes(self):
        servers = {"postgresql": [self.postgresql.primary], "temporal": [self._temporal]}
        return {"api": self.apis, "worker": self.workers} | servers

    @property
    def urls(self):
        return [f"http://{LOOPBACK}:{api.relay.port}" for api in self.apis]

    @property
    def database(self):
        return self.postgresql.url()

    async def start_servers(self, small_disks=False, standby=False):
        self.postgresql = PostgreSQL(
            self.folder, self.stack, SmallDisk if small_disks else Folder, standby
        )
        await at_once(self.postgresql.start(), self._start_temporal(small_disks))

    async def start_service(self, each, release=None):
        """Start `each` APIs and workers: of this checkout, or of the one in `release`."""
        await self.run("init", "--as=admin", release=release)
        await self.run("register-attributes", release=release)
        for number in range(each):
            self.apis.append(await self._new_process("api", number))
            self.workers.append(await self._new_process("worker", number))
        await at_once(*(self.launch(it, release) for it in (*self.apis, *self.workers)))
        self.url = (await Balancer(self.apis).open(self.stack)).url

    async def launch(self, process, release=None):
        process.command = self._command(process.kind, release=release)
        await process.start()

    async def run(self, *arguments, release=None):
        """Run a `handoff` command past the relays, as an operator would."""
        direct = self._environment(self.postgresql.primary.port, self._temporal.port)
        command = self._command(*arguments, release=release)
        log = self.folder / "operator.log"
        await Process(self.stack, command, log, env=direct).spawn().succeeded()

    async def relay_to_primary(self, watcher=Watcher):
        return await Relay(lambda: self.postgresql.primary.port, watcher).open(self.stack)

    async def _start_temporal(self, small_disk):
        disk, port = SmallDisk(self.stack) if small_disk else None, free_port()
        self.temporal_address = f"{LOOPBACK}:{port}"
        command = [await find_temporal(read_settings()), "server", "start-dev", "--headless"]
        command += [f"--ip={LOOPBACK}", f"--port={port}", *FLAGS]
        command += [f"-f{disk.path if disk else self.folder}/temporal.db"]

        async def answers():
            self.temporal = await TemporalClient.connect(self.temporal_address)
            return True

        command = disk.command(*command) if disk else command
        self._temporal = Process(self.stack, command, self.folder / "temporal.log", answers)
        self._temporal.disk, self._temporal.port = disk, port
        await self._temporal.start()

    async def _new_process(self, kind, number):
        port, watch = free_port(), free_port()
        signals = partial(TemporalWatcher, self._unanswered) if kind == "api" else Watcher
        relays = {
            "postgresql": await self.relay_to_primary(partial(PostgresqlWatcher, self._unanswered)),
            "temporal": await Relay(lambda: self._temporal.port, signals).open(self.stack),
        }
        env = self._environment(relays["postgresql"].port, relays["temporal"].port)
        env |= {"HANDOFF_PORT": f"{port}", "HANDOFF_METRICS_PORT": f"{watch}"}

        async def probe(path):
            with suppress(httpx2.TransportError):
                return (await self.http.get(f"{process.watch}/{path}", timeout=3)).is_success

        log = self.folder / f"{kind}-{number}.log"
        process = Process(self.stack, None, log, partial(probe, "healthz"), env=env)
        process.kind, process.relays, process.is_ready = kind, relays, partial(probe, _READY)
        process.watch = f"http://{LOOPBACK}:{watch}"
        if kind == "api":
            requests = partial(ApiWatcher, self._unanswered)
            process.relay = await Relay(lambda: port, requests).open(self.stack)
        return process

    def _environment(self, postgresql_port, temporal_port):
        return environment(
            **self.settings,
            PYTHONFAULTHANDLER="1",  # or a crash in native code would leave nothing in the log
            HANDOFF_DATABASE_URL=self.postgresql.url(postgresql_port),
            HANDOFF_TEMPORAL_ADDRESS=f"{LOOPBACK}:{temporal_port}",
        )

    def _command(self, *arguments, release):
        patch = self._patch if arguments[0] in ("api", "worker") and not release else ""
        return python("-c", f"{patch}\n{_MAIN}", *arguments, release=release)


def python(*arguments, release=None):
    """Return a command line that imports this checkout, or else the one in the folder `release`."""
    return [
        *(["env", f"PYTHONPATH={release}"] if release else []),
        sys.executable,
        "-P",
        *arguments,
    ]


async def at_once(*coroutines):
    """Like `gather`, but a failure cancels the others, which might start processes after it."""
    async with asyncio.TaskGroup() as group:
        for each in coroutines:
            group.create_task(each)


async def new_tenant(folder, database, stack):
    """Bootstrap a test tenant on a cluster's ledger, and give the service its keys."""
    for key_id, key in HELD.items():
        write_key(ServiceFiles(Home(folder / "home")).key_file(key_id), "service", key)
    return await Tenant.bootstrap(stack.enter_context(closing(Ledger(database))), database)


@asynccontextmanager
async def cluster(folder, each=2, **settings):
    """Yield a running cluster, whose `tenant` reads the database directly."""
    async with AsyncExitStack() as stack:
        running = Cluster(folder, stack, **settings)
        await running.start_servers()
        await running.start_service(each)
        running.tenant = await new_tenant(folder, running.database, stack)
        yield running
