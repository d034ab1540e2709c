"""A PostgreSQL primary, and optionally a synchronous standby that can take its place."""

import asyncio
import secrets
import signal
from contextlib import AsyncExitStack, suppress
from itertools import count

import psycopg

from handoff_workbench.service.temporal_server import LOOPBACK

from ...programs import environment
from ...servers import postgresql_program
from .processes import Process, free_port

_REPLICATED = (
    # A promoted standby has this too, so it acknowledges nothing until it has one of its own.
    "-csynchronous_standby_names=standby",
    "-cwal_retrieve_retry_interval=200ms",
    "-cwal_keep_size=128MB",
    "-cmax_wal_size=256MB",
)
_INITDB = 'echo $PASSWORD > "$1.pw" && "$0" -D"$1" --pwfile="$1.pw" -Utests -Apassword -EUTF8 -N'
_IS_IN_SYNC = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"


class PostgreSQL:
    def __init__(self, logs, stack, new_disk, has_standby):
        self._logs, self._stack, self._new_disk = logs, stack, new_disk
        self._has_standby, self._password, self._numbers = has_standby, secrets.token_hex(), count()

    def url(self, port=None):
        return (
            f"postgresql://tests:{self._password}@{LOOPBACK}:{port or self.primary.port}/postgres"
        )

    async def start(self):
        self.primary = server = await self._new_server()
        await self._run(server, "sh", "-c", _INITDB, postgresql_program("initdb"), server.data)
        await server.start()
        if self._has_standby:
            await self._add_standby()
        return self

    async def until_in_sync(self):
        """Wait for the standby to catch up, as a failover manager would before it promotes."""
        while not await self._ask(self.primary, _IS_IN_SYNC):  # noqa: ASYNC110
            await asyncio.sleep(0.1)

    async def fail_over(self, seconds):
        """Kill the primary for good, promote the standby, and give that a new standby."""
        lost = self.primary
        await lost.end()
        await asyncio.sleep(seconds)
        assert await self._ask(self._standby, "SELECT pg_promote()") == (True,)
        self.primary = self._standby
        await self._add_standby()
        await lost.stack.aclose()

    async def _add_standby(self):
        self._standby = server = await self._new_server()
        source = f"--dbname={self.url()}?application_name=standby"
        # With `fetch`, the backup opens no stream that could pass for the standby's.
        options = ("--write-recovery-conf", "--checkpoint=fast", "--wal-method=fetch", "--no-sync")
        await self._run(
            server, postgresql_program("pg_basebackup"), f"-D{server.data}", source, *options
        )
        await server.start()
        await self.until_in_sync()

    async def _new_server(self):
        stack = await self._stack.enter_async_context(AsyncExitStack())
        disk, port = self._new_disk(stack), free_port()
        data, log = disk.path / "data", self._logs / f"postgresql-{next(self._numbers)}.log"
        serve = [
            postgresql_program("postgres"),
            f"-D{data}",
            f"-p{port}",
            f"-h{LOOPBACK}",
            "-k",
            "",
        ]
        serve += ["-cdynamic_shared_memory_type=sysv", *(_REPLICATED if self._has_standby else ())]
        command = disk.command(*serve, unprivileged=True)
        server = Process(stack, command, log, lambda: self._ask(server, "SELECT 1"), cwd="/")
        server.stack, server.disk, server.data, server.port = stack, disk, data, port
        stack.push_async_callback(_shut_down, server)
        return server

    async def _run(self, server, *words):
        command = server.disk.command(*words, unprivileged=True)
        options = {"cwd": "/", "env": environment(PASSWORD=self._password)}
        await Process(server.stack, command, server.log, **options).spawn().succeeded()

    async def _ask(self, server, query):
        with suppress(psycopg.OperationalError):
            connecting = psycopg.AsyncConnection.connect(self.url(server.port), connect_timeout=5)
            async with await connecting as db:
                return await (await db.execute(query)).fetchone()


async def _shut_down(server):
    """Let it free its shared memory, which a SIGKILL would not."""
    if server.send(signal.SIGCONT):
        server.popen.send_signal(signal.SIGQUIT)
        with suppress(TimeoutError):
            await asyncio.wait_for(server.exited(), 5)
