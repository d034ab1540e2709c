"""A pool of subprocesses that check results against schemas, and exit when idle."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from ..core.base import limits

_PROGRAM = Path(__file__).with_name("schema_check.py")
_PROCESSES = 4
_IDLE = 30  # seconds, after which a process ends
_POLL_INTERVAL = 0.25  # seconds


class CheckerLost(Exception):
    """The process died or could not start. That says nothing about the result: try again."""


class SchemaPool:
    def __init__(self) -> None:
        self._queue = asyncio.Queue[tuple[str, asyncio.Future[list[str]]]]()
        self._runners = set[asyncio.Task[None]]()
        self._unanswered = 0

    async def faults(self, schema: str, value: Any) -> list[str]:
        """Return the schema errors. Only CPU time is limited, so queueing never fails a result."""
        answer = asyncio.Future[list[str]]()
        self._queue.put_nowait((f"[{schema},{json.dumps(value)}]\n", answer))
        self._unanswered += 1
        self._runners = {each for each in self._runners if not each.done()}
        if len(self._runners) < min(self._unanswered, _PROCESSES):
            self._runners.add(asyncio.create_task(self._run()))
        try:
            return await asyncio.shield(answer)
        finally:
            self._unanswered -= 1

    async def _run(self) -> None:
        checker = _Checker()
        try:
            while True:
                try:
                    async with asyncio.timeout(_IDLE):
                        line, answer = await self._queue.get()
                except TimeoutError:
                    await checker.stop()
                    if self._queue.empty():
                        return
                    continue
                try:
                    answer.set_result(await checker.check(line))
                except (OSError, ValueError, psutil.Error) as error:
                    answer.set_exception(CheckerLost(type(error).__name__))
                    await checker.stop()
        finally:
            await checker.stop()


class _Checker:
    _process: Process | None = None

    async def check(self, line: str) -> list[str]:
        if self._process is None:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", _PROGRAM, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
            )
            await _ask(self._process, "[true,null]\n")  # so that start-up is not counted
        limit = _cpu_seconds(self._process) + limits.INSPECTION.total_seconds()
        asking = asyncio.create_task(_ask(self._process, line))
        try:
            while not (await asyncio.wait([asking], timeout=_POLL_INTERVAL))[0]:
                if _cpu_seconds(self._process) > limit:
                    asking.cancel()
                    await self.stop()
                    return ["inspecting it took too long"]
            return asking.result()
        finally:
            asking.cancel()

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


async def _ask(process: Process, line: str) -> list[str]:
    """Send a line and read the reply. Raise `ValueError` if the process exits without one."""
    assert process.stdin
    assert process.stdout
    process.stdin.write(line.encode())
    await process.stdin.drain()
    faults: list[str] = json.loads(await process.stdout.readline())
    return faults


def _cpu_seconds(process: Process) -> float:
    used = psutil.Process(process.pid).cpu_times()
    return used.user + used.system
