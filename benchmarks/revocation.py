"""The time for a revocation to stop a whole tree."""

import asyncio
from contextlib import suppress
from time import perf_counter

from ..client import Client, Handoff, Refused, Task
from ..scenarios.participants import Participants
from .lifecycles import stepwise
from .stack import funded_participants, throwaway_stack
from .timing import Figures, median, ratio

ROUNDS = 3
CHILDREN = (9, 10)  # of each handoff, by level: 1 + 9 + 90 guards


async def measure() -> Figures:
    with throwaway_stack() as stack:
        async with funded_participants(stack) as participants, stepwise(participants) as ours:
            rounds = [
                (await ours.command_seconds(), await _stopping_seconds(participants))
                for _ in range(ROUNDS)
            ]
    commands, stops = zip(*rounds, strict=True)
    return {"revoke_vs_command": ratio(stops, commands), "revoke_ms": median(stops, 1e3)}


async def _stopping_seconds(participants: Participants) -> float:
    """Time from before the revocation is signed until the last guard has cancelled its block."""
    running, stopped_at = asyncio.Queue[Task](), list[float]()

    async def work_on(offer: Handoff) -> None:
        with suppress(Refused):
            async with offer.take() as task:
                running.put_nowait(task)
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped_at.append(perf_counter())

    async def grow(sender: Client | Task, receivers: list[Client], levels: tuple[int, ...]) -> Task:
        lasting = {"expires": f"{20 * (1 + len(levels))}m", "depth": len(levels)}
        authority = {"allow": {"capabilities": "repo.read"}, **lasting}
        sent = await sender.delegate(to=receivers[0].name, goal="Wait", authority=authority)
        await participants.approve(sent)
        workers.create_task(work_on(await receivers[0].get(sent.id)))
        task = await running.get()
        for _ in range(levels[0] if levels else 0):
            await grow(task, receivers[1:], levels[1:])
        return task

    async with asyncio.timeout(600), asyncio.TaskGroup() as workers:
        receivers = [participants.reviewer, participants.specialist, participants.outsider]
        root = await grow(participants.triage, receivers, CHILDREN)
        top, began = await participants.triage.get(root.id), perf_counter()
        await top.revoke("Measuring")
    async for each in participants.approver.handoffs(state="started"):
        await each.wait()  # their workflows end later, and must not slow the next round
    assert len(stopped_at) == 100
    return max(stopped_at) - began
