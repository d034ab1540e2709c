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
from ..activities.ledger import LONGEST_LOCAL_RETRY
from ..core.decide import decide, events_of, lapse
from ..core.envelope import Envelope
from ..core.events import Event
from ..core.handoff import Handoff, evolve
from ..core.handoff_rules import is_overdue
from ..core.replies import Ending
from ..core.standing import Standing
from ..core.times import instant
from ..core.waits import next_wake
from ..ledger import Change, Committed
from . import display
from .signals import REVIEW, WORKFLOW

# Activities fail only for passing faults, so they are retried without end. Bad data is a refusal.
_PATIENTLY: dict[str, Any] = {
    "start_to_close_timeout": timedelta(seconds=15),
    "retry_policy": RetryPolicy(
        timedelta(milliseconds=200), maximum_interval=timedelta(seconds=10)
    ),
}
_WRAPPING = 160  # bytes that framing and sealing may add to a payload


@workflow.defn(name=WORKFLOW)
class HandoffWorkflow:
    @workflow.init
    def __init__(self, *requests: RawValue) -> None:
        self._id = workflow.info().workflow_id
        self._handoff: Handoff | None = None
        self._receipt: Envelope | None = None
        self._queue: deque[RawValue] = deque()
        self._ignored = 0
        self._nudged = False
        self._interrupted = False
        self._timer: asyncio.Task[None] | None = None
        self._timer_for: tuple[str, datetime] | None = None
        self._heartbeat: datetime | None = None
        for request in requests:
            self._enqueue(None, [request])

    @workflow.run
    async def run(self, *requests: RawValue) -> Ending:
        """The input is a signed create, or what the run before left in its queue, or nothing."""
        story = asyncio.create_task(self._see_it_through())
        try:
            return await asyncio.shield(story)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:  # the worker only drops it from its cache
                raise
            self._interrupted = True
            return await story

    async def _see_it_through(self) -> Ending:
        await self._catch_up()
        while self._queue or (self._handoff and not self._handoff.is_final):
            self._show()
            await workflow.wait_condition(self._has_work)
            self._renew_if_spent()
            if self._nudged or (self._interrupted and self._handoff):
                await self._catch_up()
            elif self._handoff and self._is_time(self._handoff):
                # A command that waited for a busy worker must not lose to the timeout it answers.
                in_time = self._queue and not is_overdue(self._handoff, workflow.now())
                if in_time and workflow.patched("queue before timeouts"):
                    for _ in range(len(self._queue)):
                        await self._handle(self._queue.popleft())
                await self._catch_up()
            if self._queue:
                await self._handle(self._queue.popleft())
        if self._handoff is None:
            raise ApplicationError("No valid create arrived for this id.", non_retryable=True)
        self._show()
        return Ending(handoff=self._id, state=self._handoff.state, receipt=self._receipt)

    @workflow.signal(name=REVIEW)
    def review(self, *_: RawValue) -> None:
        """A link above has ended, or the policy has changed. Only the ledger's word counts."""
        self._nudged = True

    @workflow.signal(dynamic=True)
    def command(self, verbs: str, arguments: Sequence[RawValue]) -> None:
        """Any other signal, such as `approve`, `accept+start` or `reserve`. It only queues."""
        self._enqueue(verbs, arguments)

    async def _handle(self, signal: RawValue) -> None:
        """Look up, decide, commit. The API's dry run counts for nothing here."""
        began = workflow.now()
        while case := await workflow.execute_local_activity_method(
            LedgerActivities.look_up,
            args=[self._id, signal],
            summary="standing",
            local_retry_threshold=LONGEST_LOCAL_RETRY,
            **_PATIENTLY,
        ):
            batch, now = case.batch, instant(workflow.now())
            # The wait for its inspection must not make a result late.
            late = self._handoff and is_overdue(self._handoff, now)
            if late and batch.verbs == "complete" and workflow.patched("results count on arrival"):
                now = instant(began)
            decisions = decide(self._handoff, batch, case.standing, now)
            change = self._change(batch.first.tenant, events_of(decisions), now, case.standing)
            committed = await workflow.execute_activity_method(
                LedgerActivities.commit,
                args=[change, signal],
                summary=display.commit_summary(batch.verbs, decisions),
                **_PATIENTLY,
            )
            if self._evolve(committed):
                return
            await self._catch_up()
        self._ignored += 1

    async def _catch_up(self) -> None:
        """Load the state, and commit what has happened to it with no command."""
        interrupted = self._interrupted
        while True:
            self._nudged = False
            record = await workflow.execute_local_activity_method(
                LedgerActivities.load, self._id, summary="state from the ledger", **_PATIENTLY
            )
            self._handoff, self._receipt = record.handoff, record.receipt
            if not (record.handoff and record.standing):
                return
            self._heartbeat = record.standing.heartbeat
            if interrupted:  # not before its create, or it would be lost
                self._interrupted = False
            tenant, now = record.handoff.tenant, instant(workflow.now())
            standing = record.standing.but(interrupted=interrupted)
            if not (events := lapse(tenant, record.handoff, standing, now)):
                return
            committed = await workflow.execute_activity_method(
                LedgerActivities.commit_lapse,
                self._change(tenant, events, now, standing),
                summary=display.lapse_summary(record.handoff, events),
                **_PATIENTLY,
            )
            if self._evolve(committed):
                return

    def _change(
        self, tenant: str, events: tuple[Event, ...], now: datetime, standing: Standing
    ) -> Change:
        return Change(
            tenant=tenant,
            handoff=self._id,
            previous=self._handoff.head if self._handoff else None,
            at=now,
            events=tuple(event.hash for event in events),
            findings=standing.findings,
            interrupted=standing.interrupted,
        )

    def _evolve(self, committed: Committed | None) -> bool:
        """Only a commit changes our state. False if the ledger knew better."""
        if committed is None:
            return False
        for event in committed.events:
            self._handoff = evolve(self._handoff, event)
        self._receipt = committed.receipt or self._receipt
        return True

    def _enqueue(self, verbs: str | None, arguments: Sequence[RawValue]) -> None:
        if len(arguments) == 1 and may_be_request(arguments[0]):
            self._queue.append(pack_signal(arguments[0], verbs))
        else:
            self._ignored += 1

    def _is_time(self, handoff: Handoff) -> bool:
        wake = next_wake(handoff, self._heartbeat)
        return wake is not None and wake <= workflow.now()

    def _has_work(self) -> bool:
        rung = self._timer is not None and self._timer.done()
        return bool(self._queue) or self._nudged or rung or _is_spent()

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
        """Heartbeats go to the ledger alone. A lease's timer finds them there, and is set again."""
        wake = next_wake(handoff, self._heartbeat)
        summary = display.timer_summary(handoff, wake)
        if self._timer and self._timer_for:
            purpose, set_for = self._timer_for
            if wake and purpose == summary and set_for <= wake and not self._timer.done():
                return
            self._timer.cancel()
        self._timer = None
        if wake:
            left = max(wake - workflow.now(), timedelta(milliseconds=1))
            self._timer = asyncio.create_task(workflow.sleep(left, summary=summary))
            self._timer_for = (summary, wake)

    def _renew_if_spent(self) -> None:
        """Continue as new. The state is in the ledger, but for a cancellation not yet seen to."""
        if _is_spent() and not self._interrupted:
            carried = sum(signal.payload.ByteSize() + _WRAPPING for signal in self._queue)
            if carried <= PAYLOAD_BYTES:
                workflow.continue_as_new(args=list(self._queue))


def _is_spent() -> bool:
    """The run's history nears a limit, or it has had the one cancellation that a run can have."""
    long = workflow.info().is_continue_as_new_suggested()
    return long or workflow.cancellation_reason() is not None
