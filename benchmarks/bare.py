"""The baselines: a workflow that runs an empty activity, regular or local, for each signal."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from .timing import seconds

SIGNALS = 7  # create, approve, claim, accept, start, complete, verify
_RUNNER = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_all_modules())
_QUEUE = "bare"
_PAYLOAD = "x" * 5_000  # about the size of a signed command

Lifecycle = Callable[[], Awaitable[list[float]]]

_done: defaultdict[str | None, asyncio.Queue[None]] = defaultdict(asyncio.Queue)


@activity.defn
async def nothing() -> None:
    _done[activity.info().workflow_id].put_nowait(None)


@workflow.defn
class Bare:
    def __init__(self) -> None:
        self._waiting = 0

    @workflow.run
    async def run(self, local: bool = False) -> None:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        for _ in range(SIGNALS):
            await workflow.wait_condition(lambda: self._waiting > 0)
            self._waiting -= 1
            await execute(nothing, start_to_close_timeout=timedelta(seconds=15))

    @workflow.signal
    def step(self, _payload: str) -> None:
        self._waiting += 1


@asynccontextmanager
async def bare_lifecycles(temporal: Client) -> AsyncIterator[dict[str, Lifecycle]]:
    async def lifecycle(*args: bool) -> list[float]:
        """Send each signal after the previous one's activity has run, as a handoff does."""
        name = str(uuid.uuid4())
        handle = temporal.get_workflow_handle(name)

        async def step(signalling: Awaitable[object]) -> None:
            await signalling
            await _done[name].get()

        first = temporal.start_workflow(
            Bare.run,
            args=args,
            id=name,
            task_queue=_QUEUE,
            start_signal="step",
            start_signal_args=[_PAYLOAD],
        )
        spans = [await seconds(step(first))]
        for _ in range(SIGNALS - 1):
            spans.append(await seconds(step(handle.signal(Bare.step, _PAYLOAD))))
        del _done[name]
        return spans

    async with Worker(
        temporal, task_queue=_QUEUE, workflows=[Bare], activities=[nothing], workflow_runner=_RUNNER
    ):
        yield {"bare": lifecycle, "bare_local": partial(lifecycle, True)}
