"""Run the stories in a process of their own, so that their work does not delay the relays."""

import asyncio
import json
import random
import sys
import traceback
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2
from temporalio.client import Client as TemporalClient

from handoff_workbench.ledger import LedgerError, backlog

from ..cluster import Process, new_tenant, python
from ..stories import stories

_MAIN = "from handoff_workbench.tests.faults.chaos.load import main; main()"
_AT_ONCE = 16  # stories
_PROGRESS, _ENOUGH, _REPORT = "load.progress", "load.enough", "load.json"


class Load:
    """The parent's side. The two processes talk through files in the run's folder."""

    def __init__(self, cluster, database, **options):
        self._folder = cluster.folder
        places = {"url": cluster.url, "database": database, "temporal": cluster.temporal_address}
        given = json.dumps({"folder": str(cluster.folder), **places, **options})
        command = python("-c", _MAIN, given)
        (self._folder / _PROGRESS).touch()
        self.process = Process(cluster.stack, command, self._folder / "load.log").spawn()

    @property
    def handoffs(self):
        """How many handoffs the stories that have begun will create."""
        return (self._folder / _PROGRESS).stat().st_size

    async def until(self, handoffs):
        while self.handoffs < handoffs:
            if not self.process.is_running:
                await self.process.succeeded()
            await asyncio.sleep(0.1)

    async def finish(self):
        """Begin no more stories, wait for those that run, and return their accounts."""
        (self._folder / _ENOUGH).touch()
        await self.process.succeeded()
        return json.loads((self._folder / _REPORT).read_text())


async def _run(folder, url, database, temporal, seed, timeout):
    async with AsyncExitStack() as stack:
        running = SimpleNamespace(folder=(folder := Path(folder)), url=url, database=database)
        running.tenant = tenant = await new_tenant(folder, database, stack)
        running.temporal = await TemporalClient.connect(temporal)
        running.http = await stack.enter_async_context(
            httpx2.AsyncClient(timeout=8, trust_env=False)
        )
        load = await stack.enter_async_context(stories(running, random.Random(seed)))
        progress = stack.enter_context((folder / _PROGRESS).open("r+b"))
        errors = []

        async def one_after_another():
            while not (folder / _ENOUGH).exists():
                story = load.next_story()
                progress.truncate(load.handoffs)
                try:
                    await story
                except Exception as error:
                    traceback.print_exc()
                    errors.extend(repr(each)[:300] for each in _leaves(error))
                    await asyncio.sleep(1)

        tasks = [asyncio.create_task(one_after_another()) for _ in range(_AT_ONCE)]
        while not (folder / _ENOUGH).exists():  # noqa: ASYNC110 - another process writes it
            await asyncio.sleep(0.1)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.wait(tasks)
                while await _has_open_handoffs(tenant):  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
        unfinished = sum(each.cancel() for each in tasks)
        for each in tasks:
            with suppress(asyncio.CancelledError):
                await each
        report = await load.account()
        report |= {"stuck": max(report["stuck"], unfinished), "errors": errors}
        report["invariants"] = await checked(tenant.check)
        (folder / _REPORT).write_text(json.dumps(report))


def _leaves(error):
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


async def _has_open_handoffs(tenant):
    with suppress(LedgerError):
        return bool(await tenant.ledger.read(backlog.open_handoffs))
    return True


async def checked(check, *arguments):
    """Run a check of the invariants, and return its result in words."""
    try:
        await asyncio.to_thread(check, *arguments)
    except Exception as error:
        traceback.print_exc()
        return f"BROKEN at `{traceback.extract_tb(error.__traceback__)[-1].line}`: {error!r:.500}"
    return "hold, and every bundle verifies"


def main():
    asyncio.run(_run(**json.loads(sys.argv[1])))
