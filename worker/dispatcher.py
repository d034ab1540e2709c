"""Running the outbox's jobs, and enforcing the deadlines of grants and actions.

Any number of dispatchers may run. Each job is idempotent, and is deleted only once it is done.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio.client import Client

from ..core.base.ids import is_handoff
from ..ledger import Ledger, LedgerError, lookups, pending
from ..ledger.db.wakeups import OUTBOX_TOPIC
from ..ledger.destinations import deliveries
from ..ledger.outbox import NOTICE, Job, delete_jobs, due_jobs
from ..ledger.write import uploads
from ..ledger.write.commit import commit_system_transition
from ..workflows import request_review
from ..workflows.notice import send_notice

_log = logging.getLogger(__name__)
_BATCH_SIZE = 32
_PAUSE, _TIDY_PAUSE = 1, 60  # seconds


@dataclass(frozen=True)
class Dispatcher:
    temporal: Client
    task_queue: str
    ledger: Ledger
    origin: str
    """The origin of the web UI, which notices link to."""

    async def run(self) -> None:
        with self.ledger.wakeups.watch(OUTBOX_TOPIC) as watch:
            while True:
                try:
                    if await self.run_batch():
                        continue
                except LedgerError as error:
                    _log.warning("Cannot read the outbox: %s", error)
                await watch.change(at_most=_PAUSE)

    async def keep_tidy(self) -> None:
        while True:
            with suppress(LedgerError):  # `run` reports an outage
                await self.drop_leftovers()
            await asyncio.sleep(_TIDY_PAUSE)

    async def drop_leftovers(self) -> None:
        """Delete expired uploads, and the copies of commands that are decided or have expired."""
        await self.ledger.write(uploads.drop_expired)
        for tenant, name in await self.ledger.read(pending.keys, "command"):
            if not await self.ledger.read(pending.undecided_request, tenant, name):
                await self.ledger.write(pending.drop_pending, tenant, "command", name)

    async def run_batch(self, at: datetime | None = None) -> bool:
        """Run one batch of jobs. Return whether any succeeded, in which case there may be more."""
        found = await self.ledger.read(due_jobs, at or datetime.now(UTC), _BATCH_SIZE)
        running = (self._run_job(job, at) for job in found)
        results = await asyncio.gather(*running, return_exceptions=True)
        done = []
        for job, error in zip(found, results, strict=True):
            if error:
                _log.warning("Cannot process %s yet: %s", job.subject, error)
            else:
                done.append(job)
        if done:
            await self.ledger.write(delete_jobs, done)
        return bool(done)

    async def _run_job(self, job: Job, at: datetime | None) -> None:
        if job.subject == NOTICE and job.position:
            notices = await self.ledger.read(deliveries, job.tenant, job.position, self.origin)
            if notices:
                await self.ledger.write(pending.save_notices, notices)
            for each in notices:
                await send_notice(self.temporal, self.task_queue, each)
        elif not is_handoff(job.subject):
            await self.ledger.write(commit_system_transition, job.tenant, job.subject, at)
        elif handoff := await self.ledger.read(lookups.handoff, job.subject):
            await request_review(self.temporal, self.task_queue, handoff)
