"""One long-running workflow for each handoff. Its id is the handoff's id."""

import asyncio
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

from ..activities import LedgerActivities
from ..activities.intake import PAYLOAD_BYTES, may_be_request, pack_signal
from ..core.decide import decide, events_of, expire
from ..core.envelope import Envelope
from ..core.events import Event
from ..core.handoff import Handoff, evolve
from ..core.handoff_rules import is_overdue
from ..core.replies import Ending
from ..core.times import instant
from ..ledger import Change, Committed
from . import display
from .signals import WORKFLOW

# Activities fail only for passing faults, so they are retried without end. Bad data is a refusal.
_PATIENTLY: dict[str, Any] = {
    "start_to_close_timeout": timedelta(seconds=15),
    "retry_policy": RetryPolicy(
        timedelta(milliseconds=200), maximum_interval=timedelta(seconds=10)
    ),
}


@workflow.defn(name=WORKFLOW)
class HandoffWorkflow:
    @workflow.init
    def __init__(self, *requests: RawValue) -> None:
        self._id = workflow.info().workflow_id
        self._handoff: Handoff | None = None
        self._receipt: Envelope | None = None
        self._queue: deque[RawValue] = deque()
        self._ignored = 0
        self._timer: asyncio.Task[None] | None = None
        self._timer_due: datetime | None = None
        for request in requests:
            self._enqueue(None, [request])

    @workflow.run
    async def run(self, *requests: RawValue) -> Ending:
        """The input is a signed create, or what the run before left in its queue, or nothing."""
        await self._reload()
        while self._queue or (self._handoff and not self._handoff.is_final):
            self._show()
            await workflow.wait_condition(self._has_work)
            self._renew_if_long()
            if self._handoff and is_overdue(self._handoff, workflow.now()):
                await self._expire(self._handoff)
            elif self._queue:
                await self._handle(self._queue.popleft())
        if self._handoff is None:
            raise ApplicationError("No valid create arrived for this id.", non_retryable=True)
        self._show()
        return Ending(handoff=self._id, state=self._handoff.state, receipt=self._receipt)

    @workflow.signal(dynamic=True)
    def command(self, verbs: str, arguments: Sequence[RawValue]) -> None:
        """Every signal, be it `create`, `approve`, `claim` or `accept+start`. It only queues."""
        self._enqueue(verbs, arguments)

    async def _handle(self, signal: RawValue) -> None:
        """Look up, decide, commit. The API's dry run counts for nothing here."""
        while case := await workflow.execute_local_activity_method(
            LedgerActivities.look_up, args=[self._id, signal], summary="standing", **_PATIENTLY
        ):
            batch, now = case.batch, instant(workflow.now())
            decisions = decide(self._handoff, batch, case.standing, now)
            committed = await workflow.execute_activity_method(
                LedgerActivities.commit,
                args=[self._change(batch.first.tenant, events_of(decisions), now), signal],
                summary=display.commit_summary(batch.verbs, decisions),
                **_PATIENTLY,
            )
            if await self._evolve(committed):
                return
        self._ignored += 1

    async def _expire(self, handoff: Handoff) -> None:
        now = instant(workflow.now())
        committed = await workflow.execute_activity_method(
            LedgerActivities.commit_expiry,
            self._change(handoff.tenant, expire(handoff, now), now),
            summary=f"expired, waiting for {handoff.wait}",
            **_PATIENTLY,
        )
        await self._evolve(committed)

    def _change(self, tenant: str, events: tuple[Event, ...], now: datetime) -> Change:
        return Change(
            tenant=tenant,
            handoff=self._id,
            previous=self._handoff.head if self._handoff else None,
            at=now,
            events=tuple(event.hash for event in events),
        )

    async def _evolve(self, committed: Committed | None) -> bool:
        """Only a commit changes our state. If the ledger knew better, reload and return False."""
        if committed is None:
            await self._reload()
            return False
        for event in committed.events:
            self._handoff = evolve(self._handoff, event)
        self._receipt = committed.receipt or self._receipt
        return True

    async def _reload(self) -> None:
        record = await workflow.execute_local_activity_method(
            LedgerActivities.load, self._id, summary="state from the ledger", **_PATIENTLY
        )
        self._handoff, self._receipt = record.handoff, record.receipt

    def _enqueue(self, verbs: str | None, arguments: Sequence[RawValue]) -> None:
        if len(arguments) == 1 and may_be_request(arguments[0]):
            self._queue.append(pack_signal(arguments[0], verbs))
        else:
            self._ignored += 1

    def _has_work(self) -> bool:
        rung = self._timer is not None and self._timer.done()
        return bool(self._queue) or rung or workflow.info().is_continue_as_new_suggested()

    def _show(self) -> None:
        """Bring the timer, the details and the search attributes into line with the state."""
        if self._handoff is None:
            return
        self._set_timer(self._handoff)
        workflow.set_current_details(display.details(self._handoff, self._ignored))
        shown = workflow.info().typed_search_attributes
        news = [
            each for each in display.attributes(self._handoff) if shown.get(each.key) != each.value
        ]
        if news:
            workflow.upsert_search_attributes(news)

    def _set_timer(self, handoff: Handoff) -> None:
        if self._timer:
            if self._timer_due == handoff.due and not self._timer.done():
                return
            self._timer.cancel()
        self._timer, self._timer_due = None, handoff.due
        if handoff.due:
            left = max(handoff.due - workflow.now(), timedelta(milliseconds=1))
            summary = display.timer_summary(handoff)
            self._timer = asyncio.create_task(workflow.sleep(left, summary=summary))

    def _renew_if_long(self) -> None:
        """Continue as new before the history reaches a limit. The state is in the ledger."""
        if workflow.info().is_continue_as_new_suggested():
            carried = sum(signal.payload.ByteSize() + 8 for signal in self._queue)
            if carried <= PAYLOAD_BYTES:
                workflow.continue_as_new(args=list(self._queue))
