"""A log of a million entries: how long a proof takes, and what a full audit needs."""

import asyncio
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice

import psutil

from ..client._local.home import Home
from ..client._transport.signer import now
from ..core.base.ids import action_id
from ..core.base.versions import CURRENT
from ..core.crypto.merkle import consistency_path, inclusion_path
from ..core.protocol.events import Event, moved
from ..ledger import Ledger, audit_log
from ..ledger.write.appending import append, last_cursor
from ..scenarios.participants import new_participants
from ..scenarios.review import review
from .stack import HANDOFF, Stack, throwaway_stack
from .timing import Figures, Work, seconds

ENTRIES, PROOFS = 1_000_000, 1_000


def filler(tenant: str) -> Iterator[Event]:
    """Yield unsigned events, three for each subject, as an action has."""
    for count in range(ENTRIES):
        subject, previous = action_id(tenant, "filler", str(count)), None
        for number in (1, 2, 3):
            place = {"subject": subject, "number": number, "version": number, "previous": previous}
            event = Event(tenant=tenant, at=now(), rules=CURRENT, fact=moved("reserved"), **place)
            previous = event.hash
            yield event


async def milliseconds(work: Work, times: int) -> dict[str, float]:
    spans = [1000 * await seconds(work()) for _ in range(times)]
    return {"median": round(statistics.median(spans), 2), "slowest": round(max(spans), 2)}


async def proofs(stack: Stack) -> Figures:
    tenant = stack.home.trust().tenant
    rng, events = random.Random(0), filler(tenant)
    async with new_participants(stack.home) as participants:
        handoff = await review(participants, say=lambda _: None)
        with closing(Ledger(stack.ledger)) as ledger:

            async def caught_up() -> None:
                while await ledger.read(audit_log.lagging_tenants):  # noqa: ASYNC110 - it is another process's work
                    await asyncio.sleep(0.005)

            async def add(count: int) -> None:
                await ledger.write(append, tuple(islice(events, count)))

            def proving(path: Callable[[int, int], list[range]]) -> Work:
                return lambda: ledger.read(
                    audit_log.proofs, tenant, [path(rng.randrange(1, ENTRIES), ENTRIES)]
                )

            async def logging_one() -> None:
                await add(1)
                await caught_up()

            while left := ENTRIES - 20 - await ledger.read(last_cursor, tenant):
                await add(min(left, 20_000))
            await caught_up()
            return {
                "commit_to_checkpoint_ms": await milliseconds(logging_one, 20),
                "inclusion_proof_ms": await milliseconds(proving(inclusion_path), PROOFS),
                "consistency_proof_ms": await milliseconds(proving(consistency_path), PROOFS),
                "export_ms": await milliseconds(handoff.export, 9),
            }


def audit(home: Home) -> Figures:
    """Time `handoff audit` with its progress bar on, as in a terminal."""
    settings = os.environ | {"HANDOFF_HOME": str(home.path), "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    started, command = time.perf_counter(), [*HANDOFF, "audit", "--json"]
    with (
        tempfile.TemporaryFile() as bar,
        subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, stderr=bar) as auditing,
    ):
        peak, process = 0, psutil.Process(auditing.pid)
        with suppress(psutil.NoSuchProcess):
            while auditing.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
        said = json.loads(auditing.communicate()[0])
        bar.seek(0)
        return {
            "audit_entries": said["size"],
            "audit_seconds": round(time.perf_counter() - started),
            "audit_peak_mb": round(peak / 1e6),
            "audit_bar_frames": bar.read().count(b"Checking"),
        }


async def measure() -> Figures:
    with throwaway_stack() as stack:
        return await proofs(stack) | audit(stack.home)
