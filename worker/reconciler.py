"""Reconciling Temporal with the ledger, after a workflow is terminated or either is restored.

Any number of reconcilers may run. A redundant signal costs one read of the ledger.
"""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from ..core.protocol.commands import Create
from ..ledger import Ledger, LedgerError, backlog, lookups, pending
from ..monitoring import metrics
from ..workflows import display, request_review, send_signal
from ..workflows.notice import send_notice
from ..workflows.signals import REVIEW, running_on

_log = logging.getLogger(__name__)
_SETTLING = timedelta(seconds=5)  # Temporal's lists lag a little
_RPC_TIMEOUT = timedelta(seconds=10)
_COUNT_ONLY_PASSES = 19  # in a row, since two differences can cancel out
_AFTER_AN_ERROR = 5  # seconds
_AT_ONCE = 8


@dataclass(frozen=True)
class Reconciler:
    temporal: Client
    task_queue: str
    ledger: Ledger
    every: float
    """The interval, in seconds. With 0, it runs only after an outage."""
    outage_ended: asyncio.Event = field(default_factory=asyncio.Event)
    """Set this when Temporal is back, since it may have come back with less than it had."""

    async def run(self) -> None:
        passes_left, after_outage = 0, True  # there may have been one before this process began
        if not self.every:
            await self.outage_ended.wait()
        while True:
            after_outage |= self.outage_ended.is_set()
            self.outage_ended.clear()
            pause = self.every
            try:
                await self.resend_commands(after_outage)
                if passes_left and not after_outage and await self._counts_agree():
                    passes_left -= 1
                else:
                    await self.reconcile(after_outage)
                    passes_left, after_outage = _COUNT_ONLY_PASSES, False
            except (LedgerError, RPCError) as error:
                passes_left, pause = 0, min(self.every or _AFTER_AN_ERROR, _AFTER_AN_ERROR)
                _log.warning("Cannot compare Temporal with the ledger: %s", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.outage_ended.wait(), pause or None)

    async def reconcile(self, after_outage: bool = False) -> None:
        settled = datetime.now(UTC) - _SETTLING
        running, differing = await self._running(), []
        for name, state, updated in await self.ledger.read(backlog.open_handoffs):
            if running.pop(name, None) != state and (after_outage or updated < settled):
                differing.append(name)
        await _run_all(map(self._resume, differing))
        # The rest have ended, or were lost from the ledger in a restore. One with no state is new.
        for name in filter(running.get, running):
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(name).signal(REVIEW)
        notices = await self.ledger.read(pending.keys, "notice")
        await _run_all(self._resend_notice(*each) for each in notices)

    async def resend_commands(self, after_outage: bool = False) -> None:
        """Run this before resuming workflows, or a command could lose to a later timeout."""
        requests = await self.ledger.read(pending.keys, "command")
        try:
            await _run_all(self._resend_request(*each, after_outage) for each in requests)
        except RPCError as error:  # one command must not keep every handoff from its workflow
            _log.warning("Cannot resend a command yet: %s", error)

    async def _counts_agree(self) -> bool:
        """Compare only the counts by state, which is cheap however many handoffs are open."""
        states = await self.ledger.read(backlog.open_counts)
        expected = {f" AND {display.STATE.name} = '{state}'": n for state, n in states.items()}
        for which, number in ({"": sum(states.values())} | expected).items():
            found = await self.temporal.count_workflows(
                running_on(self.task_queue) + which, rpc_timeout=_RPC_TIMEOUT
            )
            if found.count != number:
                return False
        return True

    async def _running(self) -> dict[str, str | None]:
        """Return the state that each running workflow reports."""
        found = self.temporal.list_workflows(running_on(self.task_queue), rpc_timeout=_RPC_TIMEOUT)
        return {each.id: each.typed_search_attributes.get(display.STATE) async for each in found}

    async def _resume(self, name: str) -> None:
        handoff = await self.ledger.read(lookups.handoff, name)
        if handoff and await request_review(self.temporal, self.task_queue, handoff):
            metrics.RESUMED.inc()
            _log.warning("Resumed %s from the ledger: it had no workflow.", name)

    async def _resend_request(self, tenant: str, name: str, after_outage: bool) -> None:
        if not (sent := await self.ledger.read(pending.undecided_request, tenant, name)):
            return
        batch = sent.batch
        run = None if after_outage else await self._latest_run(batch.first.routing_key)
        if run and not run.close_time and run.start_time < sent.at:
            return  # that run has the request, and only waits for a worker
        handoff = await self.ledger.read(lookups.handoff, batch.first.routing_key)
        created = (each.packet for each in batch.commands if isinstance(each, Create))
        if packet := handoff.packet if handoff else next(created, None):
            await send_signal(self.temporal, self.task_queue, batch, packet)

    async def _resend_notice(self, tenant: str, name: str) -> None:
        if (run := await self._latest_run(name)) is None:
            if delivery := await self.ledger.read(pending.notice, tenant, name):
                await send_notice(self.temporal, self.task_queue, delivery)
        elif run.close_time:
            await self.ledger.write(pending.drop_pending, tenant, "notice", name)

    async def _latest_run(self, name: str) -> WorkflowExecution | None:
        try:
            return await self.temporal.get_workflow_handle(name).describe(rpc_timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return None
            raise


async def _run_all(jobs: Iterable[Awaitable[None]]) -> None:
    """Run a few at a time. A failure stops only its share, and is raised when the rest are done."""
    left = iter(jobs)

    async def one_after_another() -> None:
        for job in left:
            await job

    shares = (one_after_another() for _ in range(_AT_ONCE))
    for error in filter(None, await asyncio.gather(*shares, return_exceptions=True)):
        raise error
