"""Reconciling Temporal with the ledger, after a workflow is terminated or either is restored.

Any number of reconcilers may run. A redundant signal costs one read of the ledger.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.client import Client
from temporalio.service import RPCError

from ..ledger import Ledger, LedgerError, backlog, lookups
from ..monitoring import metrics
from ..workflows import display, request_review
from ..workflows.signals import REVIEW, running_on

_log = logging.getLogger(__name__)
_SETTLING = timedelta(seconds=5)  # Temporal's lists lag a little
_RPC_TIMEOUT = timedelta(seconds=10)
_COUNT_ONLY_PASSES = 19  # in a row, since two differences can cancel out


@dataclass(frozen=True)
class Reconciler:
    temporal: Client
    task_queue: str
    ledger: Ledger
    every: float
    """The interval, in seconds."""

    async def run(self) -> None:
        passes_left = 0
        while True:
            try:
                if passes_left and await self._counts_agree():
                    passes_left -= 1
                else:
                    await self.reconcile()
                    passes_left = _COUNT_ONLY_PASSES
            except (LedgerError, RPCError) as error:
                passes_left = 0
                _log.warning("Cannot compare Temporal with the ledger: %s", error)
            await asyncio.sleep(self.every)

    async def reconcile(self) -> None:
        settled = datetime.now(UTC) - _SETTLING
        running = await self._running()
        for name, state, updated in await self.ledger.read(backlog.open_handoffs):
            is_lost = name not in running
            if running.pop(name, None) != state and updated < settled:
                await self._resume(name, is_lost)
        # The rest have ended, or were lost from the ledger in a restore. One with no state is new.
        for name in filter(running.get, running):
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(name).signal(REVIEW)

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

    async def _resume(self, name: str, is_lost: bool) -> None:
        if (handoff := await self.ledger.read(lookups.handoff, name)) and not handoff.is_final:
            await request_review(self.temporal, self.task_queue, handoff)
            if is_lost:
                metrics.RESUMED.inc()
                _log.warning("Resumed %s from the ledger: it had no workflow.", name)
