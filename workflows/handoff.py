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
from ..core.views.replies import Ending
from . import display, retries
from .commands import Signal
from .signals import REVIEW, WORKFLOW

_AFTER_AN_ERROR = timedelta(minutes=1)
_WRAPPING = 160  # bytes that framing and encryption may add to a payload


@workflow.defn(name=WORKFLOW)
class HandoffWorkflow:
    @workflow.init
    def __init__(self, *requests: RawValue) -> None:
        self._handoff: Snapshot | None = None
        self._queue: deque[Signal] = deque()
        self._needs_review = False
        self._is_resumed = True  # unless it creates its handoff, it may have missed a review
        self._interrupted = self._was_cancelled = False
        self._timer: tuple[Timer, asyncio.Task[None]] | None = None
        self._retry: asyncio.Task[None] | None = None
        self._signals = 0
        self._details = display.Details()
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
            self._interrupted = self._was_cancelled = self._needs_review = True
            return await story

    @workflow.signal(dynamic=True)
    def command(self, verbs: str, arguments: Sequence[RawValue]) -> None:
        """Signed commands, in a signal such as `approve` or `accept+start`. It only queues."""
        self._enqueue(verbs, arguments)

    @workflow.signal(name=REVIEW)
    def review(self, *_: RawValue) -> None:
        """It was revoked, a link above has ended, or the policy has changed. The ledger knows."""
        self._needs_review = True

    async def _see_it_through(self) -> Ending:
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
                state, receipt = self._handoff.state, self._handoff.receipt
                return Ending(handoff=workflow.info().workflow_id, state=state, receipt=receipt)
            await workflow.wait_condition(
                lambda: bool(self._queue) or self._needs_review or self._needs_a_new_run()
            )
            self._continue_as_new_if_due()

    async def _decide(self, signal: Signal) -> None:
        """Only a signal for the digest and version that this workflow holds can be applied."""
        if self._skips_unreadable(signal):
            return
        arrived, summary = workflow.now(), str(signal)
        try:
            if not signal.is_for(self._handoff):
                refused = await self._execute(LedgerActivities.refuse, summary, signal.raw)
                # With no outcome the ledger was ahead, and the workflow now holds its state.
                if refused.outcome or not signal.is_for(self._handoff):
                    return
            await self._execute(LedgerActivities.apply, summary, signal.raw, arrived)
        except ActivityError:  # a bug, which must not hold up a cancel or a deadline
            self._needs_review = True  # it may have come after the commit
            with suppress(ActivityError):
                await self._execute(LedgerActivities.give_up, summary, signal.raw)

    async def _catch_up(self) -> None:
        """Have the ledger store what has happened with no command, and take over its state."""
        interrupted, self._needs_review, self._is_resumed = self._interrupted, False, False
        try:
            await self._execute(LedgerActivities.catch_up, "catch up", interrupted)
        except ActivityError:  # a bug, which must not hold up commands
            if self._retry is None or self._retry.done():
                later = self._review_in(_AFTER_AN_ERROR, "catches up again after an error")
                self._retry = asyncio.create_task(later)
        else:
            if interrupted and self._handoff:  # or it would be lost before its create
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
        self._take(result)
        return result

    def _take(self, result: Result) -> None:
        """Only an activity's result changes the state, and the timer follows from it."""
        if not result.ignored:
            self._handoff = result.handoff
        self._details.note(result)
        self._details.show(self._handoff)
        if self._handoff:
            self._set_timer(self._handoff)
            display.update_search_attributes(self._handoff)

    def _skips_unreadable(self, signal: Signal) -> bool:
        """A marker says that a worker lacked its key, so that one with the key replays the same."""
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
        """One that is early for its purpose stays. It finds nothing due, and is set again."""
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
            # If it is past and nothing was due, the worker's clock is behind Temporal's.
            pause = left if left > timedelta() else timedelta(seconds=1)
            summary = display.timer_summary(wanted, handoff)
            self._timer = wanted, asyncio.create_task(self._review_in(pause, summary))

    async def _review_in(self, pause: timedelta, summary: str) -> None:
        await workflow.sleep(pause, summary=summary)
        self._needs_review = True

    def _needs_a_new_run(self) -> bool:
        """The history nears a limit, or the run has had the one cancellation that it can have."""
        is_long = workflow.info().is_continue_as_new_suggested()
        # A cancellation is the only state that is not in the ledger, so it is dealt with first.
        return (is_long or self._was_cancelled) and not self._interrupted

    def _continue_as_new_if_due(self) -> None:
        if self._needs_a_new_run():
            carried = [signal.raw for signal in self._queue]
            if sum(each.payload.ByteSize() + _WRAPPING for each in carried) <= PAYLOAD_BYTES:
                workflow.continue_as_new(args=carried)
