"""Exporting and checking one handoff with very many actions: the time, and the peak memory."""

import asyncio
import json
import os
import subprocess
import tempfile
import time
from contextlib import aclosing, suppress
from typing import NamedTuple

import psutil

from ..client import Handoff
from ..core.authority import Action
from ..core.protocol.batch import SignedCommand
from ..core.terms.action_terms import ActionTerms
from ..core.terms.call_identity import Call
from ..scenarios.participants import Participants
from .stack import HANDOFF, Stack, funded_participants, throwaway_stack
from .timing import Figures

EVENTS = 100_000
BATCH = 32  # commands in a request
SENDERS = 2  # so that one signs while the service commits for the other

_EVENTS_PER_ACTION = 3
_COMMENTING = {"capabilities": "repo.comment", "resources": "repo://acme/shop/**"}


class _Run(NamedTuple):
    seconds: float
    peak_mb: float
    service_peak_mb: float
    output: bytes


async def measure() -> Figures:
    with throwaway_stack() as stack:
        async with funded_participants(stack) as participants:
            runs = []
            for events in (EVENTS // 10, EVENTS):
                handoff = await _revoked_after(participants, -(-events // _EVENTS_PER_ACTION))
                runs.append(await asyncio.to_thread(_export_and_check, stack, handoff.id, events))
    (small_export, small_check), (export, check) = runs
    peaks = {
        "service": (export.service_peak_mb, small_export.service_peak_mb),
        "exporter": (export.peak_mb, small_export.peak_mb),
        "checker": (check.peak_mb, small_check.peak_mb),
    }
    figures: Figures = {
        "large_export_events": EVENTS,
        "large_export_seconds": round(export.seconds, 1),
        "large_check_seconds": round(check.seconds, 1),
    }
    for name, (peak, at_a_tenth) in peaks.items():
        figures[f"large_export_{name}_peak_mb"] = round(peak)
        figures[f"large_export_{name}_peak_vs_tenth"] = round(peak / at_a_tenth, 2)
    return figures


async def _revoked_after(participants: Participants, actions: int) -> Handoff:
    """Return a handoff that did so many actions. It is revoked, so that it has a statement."""
    authority = {"allow": _COMMENTING, "expires": "2h"}
    sent = await participants.triage.delegate(to="reviewer", goal="Comment", authority=authority)
    await participants.approve(sent)
    taken = await participants.reviewer.get(sent.id)
    for step in (taken.claim, taken.accept, taken.start):
        await step()
    link, numbers = taken.status.delegation, iter(range(0, actions, BATCH))

    async def act() -> None:
        async with aclosing(participants.env.connection("reviewer")) as connection:
            sign = connection.signer.command

            def reserve(number: int) -> SignedCommand:
                touched = {"resources": f"repo://acme/shop/pulls/{number}"}
                call = Call(Action.of({"capability": "repo.comment", **touched}), {})
                terms, arguments = ActionTerms.from_call(call, link.authority, "salt")
                return sign("reserve", (arguments,), link=link.id, claim=link.claim, terms=terms)

            for first in numbers:
                batch = range(first, min(first + BATCH, actions))
                reserved = await connection.send(*map(reserve, batch))
                done = {"link": link.id, "outcome": "done"}
                await connection.send(
                    *(sign("settle", action=it.subject, **done) for it in reserved)
                )

    await asyncio.gather(*(act() for _ in range(SENDERS)))
    await sent.refresh()
    await sent.revoke("Measuring")
    return sent


def _export_and_check(stack: Stack, handoff: str, events: int) -> tuple[_Run, _Run]:
    file = str(stack.home.path / f"{handoff}.json")
    export = _run(stack, "export", handoff, "--out", file)
    check = _run(stack, "verify-bundle", file, "--json")
    done = json.loads(check.output)["statements"][handoff]["done"]["count"]
    assert done * _EVENTS_PER_ACTION >= events
    return export, check


def _run(stack: Stack, *arguments: str) -> _Run:
    """Run a command, and sample its resident memory and the service's."""
    settings, began = os.environ | {"HANDOFF_HOME": str(stack.home.path)}, time.perf_counter()
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen([*HANDOFF, *arguments], env=settings, stdout=output) as command:
            peaks = dict.fromkeys((psutil.Process(command.pid), stack.processes["service"]), 0)
            with suppress(psutil.NoSuchProcess):
                while command.poll() is None:
                    peaks = {it: max(peak, it.memory_info().rss) for it, peak in peaks.items()}
                    time.sleep(0.02)
        assert command.returncode == 0
        output.seek(0)
        own, service = peaks.values()
        return _Run(time.perf_counter() - began, own / 1e6, service / 1e6, output.read())
