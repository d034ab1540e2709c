"""Sending commands to a handoff's workflow, and waiting for their outcomes in the ledger."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import Connection

from ..core.authority.refusals import Code
from ..core.protocol.batch import Batch
from ..core.protocol.commands import Create
from ..core.protocol.outcomes import Outcome, Verdict
from ..core.rules.handoffs import is_overdue
from ..core.state.handoff import Handoff
from ..core.views.replies import Outcomes
from ..ledger import lookups, pending
from ..ledger.db.wakeups import Watch
from ..ledger.write import uploads
from ..ledger.write.commit import commit_refusals
from ..workflows import request_review, send_signal
from .dry_run import DryRun
from .responses import before_deciding
from .results import ReplyBuilder
from .service import Service

_POLLING_AT_ONCE = 25


async def send_to_workflow(service: Service, run: DryRun, builder: ReplyBuilder) -> Outcomes:
    batch, (handoff, refusals) = run.batch, await refuse_early(service, run)
    if not refusals:
        return await _by_signal(service, batch, handoff, builder)
    # Its workflow should have expired it by now, so the workflow may have been terminated.
    if handoff and handoff.tenant == batch.first.tenant and is_overdue(handoff, datetime.now(UTC)):
        await request_review(service.temporal, service.task_queue, handoff)
    return await service.ledger.look_up(builder, refusals)


async def refuse_early(service: Service, run: DryRun) -> tuple[Handoff | None, tuple[Outcome, ...]]:
    """Make the dry run's refusals and repeats final. With no outcomes, the workflow must decide."""
    refusal = run.outcomes[0].refusal
    # A late result may be a copy of a timely one that is being inspected. The workflow decides.
    is_late = run.batch.verbs == "complete" and refusal and refusal.code == Code.DEADLINE_PASSED
    if run.would_apply or is_late:
        return run.handoff, ()
    refused = await service.ledger.write(commit_refusals, run.batch)
    return refused.handoff, tuple(each.outcome for each in refused.decisions)


async def wait_for_outcomes(
    service: Service, read: Callable[[Connection], Outcomes], watch: Watch, timeout: float
) -> Outcomes:
    """Read again at each change, until every outcome is decided or the time is up."""
    deadline = time.monotonic() + timeout
    while True:
        result, left = await service.ledger.look_up(read), deadline - time.monotonic()
        verdicts = {each.verdict for each in result.outcomes}
        if (verdicts and Verdict.PENDING not in verdicts) or left <= 0 or service.closing:
            return result
        service.waiting += 1
        try:  # poll less often in a burst, or polling would starve the commands
            await watch.change(at_most=left, slower=max(1, service.waiting / _POLLING_AT_ONCE))
        finally:
            service.waiting -= 1


async def _by_signal(
    service: Service, batch: Batch, handoff: Handoff | None, builder: ReplyBuilder
) -> Outcomes:
    first, submissions = batch.first, batch.submissions

    def read(db: Connection) -> Outcomes:
        found = lookups.outcomes(db, first.tenant, first.signer, [it.digest for it in submissions])
        undecided = partial(Outcome.for_submission, verdict=Verdict.PENDING)
        return builder(db, tuple(found.get(it.digest) or undecided(it) for it in submissions))

    created = (each.packet for each in batch.commands if isinstance(each, Create))
    packet = handoff.packet if handoff else next(created)
    if any(each.attachments for each in submissions):
        with before_deciding():
            await service.ledger.write(uploads.save, batch)
    with service.ledger.wakeups.watch((first.tenant, first.routing_key)) as watch:
        await send_signal(service.temporal, service.task_queue, batch, packet)
        sent = datetime.now(UTC)
        await watch.change(at_most=service.outcome_wait)
        result = await wait_for_outcomes(service, read, watch, service.outcome_wait)
    if any(each.verdict is Verdict.PENDING for each in result.outcomes):
        await service.ledger.write(pending.save_request, batch, sent)  # in case Temporal loses it
    return result
