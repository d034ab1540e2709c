"""Resuming the workflows that release 0.1.0 left open, whose histories this code cannot replay.

Each is reset to its start, and so loads its state from the ledger. Unlike a termination, a reset
keeps the run's parent, its input and its signals, some of which may not have been decided yet.
Any number of workers may do this at once.
"""

import asyncio
import json
import logging
import random
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any
from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    ResetWorkflowExecutionRequest,
    SignalWorkflowExecutionRequest,
)
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from ..ledger import Ledger, backlog
from ..workflows.signals import running_on

_log = logging.getLogger(__name__)
_HEAD_START, _FIRST_PAUSE, _LONGEST_PAUSE = 10, 4, 256  # seconds
_CLOCK_ERROR = timedelta(seconds=2)
_RPC_TIMEOUT = timedelta(seconds=30)
_REASON = "Handoff Workbench was upgraded. The new run resumes from the ledger."


@asynccontextmanager
async def upgrading(temporal: Client, task_queue: str, ledger: Ledger) -> AsyncIterator[None]:
    """Enter this before the worker, which logs a failure for each task of a run not yet reset."""
    upgrade = Upgrade(temporal, task_queue, ledger)
    running = asyncio.create_task(upgrade.run())
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(upgrade.has_made_a_pass.wait(), _HEAD_START)
        yield
    finally:
        running.cancel()


@dataclass(frozen=True)
class Upgrade:
    temporal: Client
    task_queue: str
    ledger: Ledger
    has_made_a_pass: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> None:
        """Reset old workflows, until there has been none for about eight minutes.

        Until then an old worker may still be running, and take the first task of a new run.
        """
        pause = _FIRST_PAUSE
        while True:
            try:
                if not await self.ledger.read(backlog.began_under_version_1):
                    break
                needs_another = await self.reset_all()
            except Exception as error:  # an outage, most likely; nobody else awaits this task
                _log.warning("Cannot look for workflows of release 0.1.0 yet: %r", error)
                needs_another = True
            pause = _FIRST_PAUSE if needs_another else 2 * pause
            if pause > _LONGEST_PAUSE:
                break
            self.has_made_a_pass.set()
            await asyncio.sleep(pause)
        self.has_made_a_pass.set()

    async def reset_all(self) -> bool:
        """Reset the old runs. Return whether any needed a reset, or could not be checked."""
        listed = self.temporal.list_workflows(running_on(self.task_queue), rpc_timeout=_RPC_TIMEOUT)
        runs, found = [each async for each in listed], False
        created = await self.ledger.read(backlog.created_since_version_1)
        random.shuffle(runs)  # so that workers which start together share the work
        for run in runs:
            # The old release cannot write to an upgraded ledger, so it did not begin this run.
            if run.id in created and run.start_time < created[run.id] + _CLOCK_ERROR:
                continue
            try:
                found |= await self._reset(run.id, run.run_id)
            except RPCError as error:  # one failure must not block the others
                if error.status is not RPCStatusCode.NOT_FOUND:
                    _log.warning("Cannot resume %s after the upgrade yet: %s", run.id, error)
                    found = True
        return found

    async def _reset(self, name: str, run_id: str) -> bool:
        run = self.temporal.get_workflow_handle(name, run_id=run_id)
        events = run.fetch_history_events(page_size=8, rpc_timeout=_RPC_TIMEOUT)
        if (point := await reset_point(events)) is None:
            return False
        now = await run.describe(rpc_timeout=_RPC_TIMEOUT)
        if now.status is not WorkflowExecutionStatus.RUNNING:  # the list was stale
            return True
        try:
            await self._reset_to(name, point)
        except RPCError as error:
            if "transaction size" not in error.message:  # it copies at most 4 MiB of signals
                raise
            await self._reset_to(name, point, without_signals=True)
            await self._send_signals_again(run, after=point)
        if now.raw_description.workflow_extended_info.cancel_requested:  # a reset drops it
            await self.temporal.get_workflow_handle(name).cancel(rpc_timeout=_RPC_TIMEOUT)
        _log.info("Resumed %s from the ledger, after the upgrade.", name)
        return True

    async def _reset_to(self, name: str, point: int, without_signals: bool = False) -> None:
        signals = ResetReapplyExcludeType.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL
        request = ResetWorkflowExecutionRequest(
            namespace=self.temporal.namespace,
            # Temporal does not deduplicate resets. Naming the run would drop the signals that came
            # after another worker's reset. The current run has those, and the same start.
            workflow_execution=WorkflowExecution(workflow_id=name),
            workflow_task_finish_event_id=point,
            reset_reapply_exclude_types=[signals] if without_signals else [],
            request_id=str(uuid4()),
            reason=_REASON,
        )
        service = self.temporal.workflow_service
        await service.reset_workflow_execution(request, retry=True, timeout=_RPC_TIMEOUT)

    async def _send_signals_again(self, old: WorkflowHandle[Any, Any], after: int) -> None:
        """Resend the stored signals. If interrupted, the senders of the rest have only had 202."""
        async for event in old.fetch_history_events(rpc_timeout=_RPC_TIMEOUT):
            signal = event.workflow_execution_signaled_event_attributes
            if signal.signal_name and event.event_id > after:
                request = SignalWorkflowExecutionRequest(
                    namespace=self.temporal.namespace,
                    workflow_execution=WorkflowExecution(workflow_id=old.id),
                    signal_name=signal.signal_name,
                    input=signal.input,
                )
                service = self.temporal.workflow_service
                await service.signal_workflow_execution(request, retry=True, timeout=_RPC_TIMEOUT)


async def reset_point(events: AsyncIterable[HistoryEvent]) -> int | None:
    """Return the id of the event that ends a run's first task, if release 0.1.0 began the run.

    That release began with a local activity named `load`. A marker's own data is never encrypted.
    """
    point = None
    async for event in events:
        if point is None and event.HasField("workflow_task_completed_event_attributes"):
            point = event.event_id
        marker = event.marker_recorded_event_attributes
        if marker.marker_name == "core_local_activity":
            step = json.loads(marker.details["data"].payloads[0].data)["activity_type"]
            return point if step == "load" else None
    return None
