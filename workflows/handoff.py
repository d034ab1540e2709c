"""One long-running workflow for each handoff. Its id is the handoff's id."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError

from ..activities import LedgerActivities
from ..activities.intake import PAYLOAD_BYTES
from ..activities.results import Result, Snapshot
from ..core.state.lifecycle import FINAL
from ..core.state.timeouts import Timer
from ..core.views.replies import WorkflowResult
from . import display, retries
from .commands import Signal
from .signals import REVIEW, WORKFLOW

_AFTER_AN_ERROR = timedelta(minutes=1)
_PAYLOAD_OVERHEAD = 160  # bytes that framing and encryption may add to a payload


@workflow.defn(name=WORKFLOW)
class HandoffWorkflow:
    @workflow.init
    def __init__(self, *requests: RawValue) -> None:
        self._handoff: Snapshot | None = None
        self._queue: deque[Signal] = deque()
        self._needs_review = False
        self._is_resumed = True  # it may have missed a review, unless it creates the handoff
        self._interrupted = self._was_cancelled = False
        self._timer: tuple[Timer, asyncio.Task[None]] | None = None
        self._retry: asyncio.Task[None] | None = None
        self._signals = 0
        self._details = display.Details()
        for request in requests:
            self._enqueue(None, [request])

    @workflow.run
    async def run(self, *requests: RawValue) -> WorkflowResult:
        """Run the handoff. The input is a signed create, the previous run's queue, or nothing."""
        main_loop = asyncio.create_task(self._run_until_final())
        try:
            return await asyncio.shield(main_loop)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:  # only evicted from the worker's cache
                raise
            self._interrupted = self._was_cancelled = self._needs_review = True
            return await main_loop

    @workflow.signal(dynamic=True)
    def command(self, verbs: str, arguments: Sequence[RawValue]) -> None:
        """Queue the signed commands in a signal such as `approve` or `accept+start`."""
        self._enqueue(verbs, arguments)

    @workflow.signal(name=REVIEW)
    def review(self, *_: RawValue) -> None:
        """Recheck the ledger, after a revocation, the end of an ancestor, or a change of policy."""
        self._needs_review = True

    async def _run_until_final(self) -> WorkflowResult:
        while True:
            # Commands go first: one that waited for a busy worker must not lose to a timeout.
            needs_review = self._needs_review
            for _ in range(len(self._queue)):
                self._continue_as_new_if_due()
                await self._decide(self._queue.popleft())
            if needs_review or self._interrupted or self._is_resumed:
                await self._catch_up()

            if self._queue:
                continue
            if self._handoff is None:
                raise ApplicationError("No valid create arrived for this id.", non_retryable=True)
            if self._handoff.state in FINAL:
                handoff_id, final = workflow.info().workflow_id, self._handoff
                return WorkflowResult(handoff=handoff_id, state=final.state, receipt=final.receipt)
            await workflow.wait_condition(
                lambda: bool(self._queue) or self._needs_review or self._needs_a_new_run()
            )
            self._continue_as_new_if_due()

    async def _decide(self, signal: Signal) -> None:
        """Apply a signal if it names this workflow's digest and version, or else refuse it."""
        if self._skips_unreadable(signal):
            return
        arrived, summary = workflow.now(), str(signal)
        try:
            if not signal.is_for(self._handoff):
                refused = await self._execute(LedgerActivities.refuse, summary, signal.raw)
                # No outcome means that the ledger was ahead. The workflow now has its state.
                if refused.outcome or not signal.is_for(self._handoff):
                    return
            await self._execute(LedgerActivities.apply, summary, signal.raw, arrived)
        except ActivityError:  # a bug, which must not block a cancel or a deadline
            self._needs_review = True  # the error may have come after the commit
            with suppress(ActivityError):
                await self._execute(LedgerActivities.give_up, summary, signal.raw)

    async def _catch_up(self) -> None:
        """Have the ledger store any system transition that is due, and adopt its state."""
        interrupted, self._needs_review, self._is_resumed = self._interrupted, False, False
        try:
            await self._execute(LedgerActivities.catch_up, "catch up", interrupted)
        except ActivityError:  # a bug, which must not block commands
            if self._retry is None or self._retry.done():
                later = self._review_in(_AFTER_AN_ERROR, "catches up again after an error")
                self._retry = asyncio.create_task(later)
        else:
            if interrupted and self._handoff:  # a cancellation before the create stays pending
                self._interrupted = False

    async def _execute(
        self, activity: retries.Activity, summary: str, *arguments: object
    ) -> Result:
        show_retry = partial(self._details.show, self._handoff, retrying=summary)
        try:
            result = await retries.execute(activity, arguments, summary, show_retry)
        except ActivityError:
            self._details.show(self._handoff)
            raise
        if self._handoff is None and result.changed:
            self._is_resumed = False
        self._adopt_result(result)
        return result

    def _adopt_result(self, result: Result) -> None:
        """Adopt an activity's result, which is the only source of the state and the timer."""
        if not result.ignored:
            self._handoff = result.handoff
        self._details.note(result)
        self._details.show(self._handoff)
        if self._handoff:
            self._set_timer(self._handoff)
            display.update_search_attributes(self._handoff)

    def _skips_unreadable(self, signal: Signal) -> bool:
        """Skip an undecryptable signal, with a marker so that a replay with the key does too."""
        self._signals += 1
        may_be_skipped = not signal.commands or workflow.unsafe.is_replaying()
        if skips := may_be_skipped and workflow.patched(f"unreadable signal {self._signals}"):
            self._ignore()
        return skips

    def _enqueue(self, verbs: str | None, arguments: Sequence[RawValue]) -> None:
        if signal := Signal.read(arguments[0], verbs) if len(arguments) == 1 else None:
            self._queue.append(signal)
        else:
            self._ignore()

    def _ignore(self) -> None:
        self._details.unreadable += 1
        self._details.show(self._handoff)

    def _set_timer(self, handoff: Snapshot) -> None:
        """Set the timer. An earlier one with the same purpose stays: it fires, and is set again."""
        wanted = handoff.timer
        if self._timer:
            timer, sleeping = self._timer
            is_early = wanted and timer.purpose is wanted.purpose and timer.at <= wanted.at
            if is_early and not sleeping.done():
                return
            sleeping.cancel()
            self._timer = None
        if wanted:
            left = wanted.at - workflow.now()
            # If the time has passed and nothing was due, the worker's clock is behind Temporal's.
            pause = left if left > timedelta() else timedelta(seconds=1)
            summary = display.timer_summary(wanted, handoff)
            self._timer = wanted, asyncio.create_task(self._review_in(pause, summary))

    async def _review_in(self, pause: timedelta, summary: str) -> None:
        await workflow.sleep(pause, summary=summary)
        self._needs_review = True

    def _needs_a_new_run(self) -> bool:
        """Return whether history nears a limit, or the run has used its one cancellation."""
        is_long = workflow.info().is_continue_as_new_suggested()
        # Wait while a cancellation is pending: it is the only state that is not stored.
        return (is_long or self._was_cancelled) and not self._interrupted

    def _continue_as_new_if_due(self) -> None:
        if self._needs_a_new_run():
            carried = [signal.raw for signal in self._queue]
            size = sum(each.payload.ByteSize() + _PAYLOAD_OVERHEAD for each in carried)
            if size <= PAYLOAD_BYTES:
                workflow.continue_as_new(args=carried)
