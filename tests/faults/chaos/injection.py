"""Inject faults into a cluster, each aimed at a command in flight, and record what they hit."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from ..cluster import at_once

_FIRST_AIM, _LATER_AIM = 30, 1  # seconds to wait for a command; an earlier fault may hold them all
_NO_SPACE = re.compile(rb"No space left on device|database or disk is full")
_FULL_SECONDS = 60  # at most, for a server to use up the room in the files that it has


class Injector:
    def __init__(self, cluster):
        self._cluster, self._began, self._active = cluster, time.monotonic(), []
        self.log = []
        """Each fault, with its times and the commands that were in flight when it hit."""
        self.crashes = []
        """The log and status of each process that exited although no fault had ended it."""

    async def inject(self, group):
        """Inject a group of faults, each once the one before has hit, and wait for their end."""
        await self.restart_crashed()  # or a fault's own restart would hide the crash
        if any(each.how == "promote" for each in group):
            await self._cluster.postgresql.until_in_sync()
        hits = [asyncio.Event() for _ in group]

        async def in_turn(number, fault):
            if number:
                await hits[number - 1].wait()

            def hitting(relays):
                aim_timeout = _LATER_AIM if number else _FIRST_AIM
                return self.hitting(fault.kind, relays, aim_timeout, hits[number].set)

            await getattr(self, f"_{fault.how}")(fault, hitting)

        await at_once(*(in_turn(*each) for each in enumerate(group)))
        await self.restart_crashed()

    async def restart_crashed(self):
        every = (it for each in self._cluster.processes.values() for it in each)
        crashed = [each for each in every if not each.is_running]
        self.crashes += [
            f"{each.log.name} (status {each.popen.returncode}, by second {self._now()})"
            for each in crashed
        ]
        await at_once(*(each.start() for each in crashed))

    @asynccontextmanager
    async def hitting(self, kind, relays, aim_timeout=_FIRST_AIM, on_hit=lambda: None):
        """Wait for a command in flight on `relays`, and record the block as a fault.

        The block must hit before it first yields to the event loop. The relays run on that loop,
        so no answer can pass between the count and the hit.
        """
        give_up = time.monotonic() + aim_timeout
        while not (commands := _in_flight(relays)) and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.003)
        record = {"kind": kind, "began": self._now(), "in_flight": commands, "overlaps": False}
        self.log.append(record)
        self._active.append(record)
        for each in self._active:
            each["overlaps"] |= len(self._active) > 1
        on_hit()
        yield record
        self._active.remove(record)
        record["ended"] = self._now()

    async def _kill(self, fault, hitting):
        process, relays = self._process(fault)
        async with hitting(relays):
            await process.kill(fault.seconds)

    async def _stop(self, fault, hitting):
        process, relays = self._process(fault)
        async with hitting(relays):
            await process.stop(fault.seconds)

    async def _promote(self, fault, hitting):
        async with hitting(self._process(fault)[1]):
            await self._cluster.postgresql.fail_over(fault.seconds)

    async def _cut(self, fault, hitting):
        relays, direction = self._process(fault)[1], fault.kind.split()[1]
        if fault.is_partial and fault.part != "api":
            relays = relays[fault.number :: 2]
        async with hitting(relays):
            for each in relays:
                each.hold(("requests", "replies") if direction == "both" else (direction,))
            await asyncio.sleep(fault.seconds)
            for each in relays:
                each.release(fault.resets)

    async def _fill(self, fault, hitting):
        """Keep the disk full until the server has logged that a write failed, and then longer."""
        server, relays = self._process(fault)
        with server.log.open("rb") as log, server.disk.nearly_full():
            logged = log.seek(0, 2)
            async with hitting(relays) as record:
                give_up = time.monotonic() + _FULL_SECONDS
                while time.monotonic() < give_up:
                    server.disk.fill()  # again, since the server may have deleted a file
                    await asyncio.sleep(0.2)
                    log.seek(logged)
                    if _NO_SPACE.search(log.read()):
                        await asyncio.sleep(fault.seconds)
                        break
                else:
                    record["had_no_effect"] = True
        await server.start()  # PostgreSQL exits if it cannot write its WAL

    def _process(self, fault):
        """Return the fault's process, and the relays that show a command going through it."""
        cluster = self._cluster
        if fault.part == "api":
            return (api := cluster.apis[fault.number]), [api.relay]
        if fault.part == "worker":
            return (worker := cluster.workers[fault.number]), [worker.relays["postgresql"]]
        relays = [each.relays[fault.part] for each in (*cluster.apis, *cluster.workers)]
        return cluster.processes[fault.part][0], relays

    def _now(self):
        return round(time.monotonic() - self._began, 2)


def _in_flight(relays):
    return len({it.digest for each in relays for it in each.in_flight()})
