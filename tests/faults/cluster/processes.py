"""A child process that can be killed, frozen and started again."""

import asyncio
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import httpx2
import psutil

from handoff_workbench.service.temporal_server import free_ports

from ...programs import still_running

_START_SECONDS = 180  # what it needs may be under a fault of its own meanwhile
# Nothing else would end a process in a session of its own, if the run itself got SIGKILL.
_DIES_WITH_PARENT = ["setpriv", "--pdeathsig=KILL"] if sys.platform == "linux" else []
# Below the ephemeral range, or a connection could take a server's port while that server is down.
_PORTS = count(10_000 + secrets.randbelow(20_000))


def free_port():
    return free_ports((next(_PORTS),))[0]


class Process:
    def __init__(self, stack, command, log, answers=None, **options):
        """`answers` says whether it is up. Closing `stack` kills it."""
        self.command, self.log, self.answers, self.popen = command, log, answers, None
        self.options = options | {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        stack.push_async_callback(self.end)

    @property
    def is_running(self):
        return self.popen is not None and self.popen.poll() is None

    def spawn(self):
        # In our session, a frozen process would get SIGHUP when the shell that started us ends.
        command = [*_DIES_WITH_PARENT, *self.command]
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                command, stderr=log, start_new_session=True, **self.options
            )
        return self

    async def start(self):
        """Wait until it answers, and start it again whenever it exits, as a supervisor would."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                while True:
                    if not self.is_running:
                        self.spawn()
                    with suppress(httpx2.TransportError, RuntimeError):
                        if await self.answers():
                            return self
                    await asyncio.sleep(0.2)
        raise RuntimeError(f"It did not start in {_START_SECONDS} s: see {self.log}")

    async def exited(self):
        while self.is_running:  # noqa: ASYNC110 - we watch another process
            await asyncio.sleep(0.05)
        return self.popen.returncode

    async def succeeded(self):
        if await self.exited():
            raise RuntimeError(f"{self.log} ends with:\n{self.log.read_text()[-3000:]}")

    def send(self, number):
        """Signal the process and its children: PostgreSQL has one for each connection."""
        family = []
        with suppress(psutil.NoSuchProcess):
            if self.is_running:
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
