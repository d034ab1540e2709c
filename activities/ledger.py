"""The activities by which a handoff's workflow writes to the ledger.

Each is idempotent, so it can run as a local activity: after a lost workflow task it runs again, and
finds its own outcome.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sqlalchemy import Connection
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ..core.authority.refusals import Code, Refused
from ..core.base.errors import InvalidInput
from ..core.identity.service_keys import Keyring
from ..core.protocol.batch import Batch, require_no_secrets
from ..core.protocol.commands import Complete
from ..core.rules.decision_context import CheckResults
from ..core.rules.veto import OpaInputs, is_new, opa_inputs
from ..ledger import Ledger, LedgerError, lookups
from ..ledger.write import uploads
from ..ledger.write.commit import (
    Committed,
    commit,
    commit_failure,
    commit_handoff_transition,
    commit_refusals,
)
from .inspection import Inspection, Inspector, next_inspection
from .intake import NotARequest, read_signal, without_blocking
from .opa import OpaClient
from .reporting import report
from .results import Result

_log = logging.getLogger(__name__)
# In seconds. A local activity holds a workflow task's slot, which other handoffs need.
_LOCAL_INSPECTION_WAIT, _INSPECTION_WAIT = 1, 10


class LedgerActivities:
    def __init__(self, ledger: Ledger, keyring: Keyring, opa: OpaClient) -> None:
        self._opa = opa
        self._inspector = Inspector()
        self._ledger = ledger
        self._keyring = keyring

    @property
    def all(self) -> list[Callable[..., Coroutine[Any, Any, Result]]]:
        return [self.apply, self.refuse, self.give_up, self.catch_up]

    @activity.defn
    async def apply(self, signal: RawValue, arrived: datetime) -> Result:
        """Decide under the lock, and store. No other activity lets a command change a handoff."""

        async def write() -> Committed:
            wait = _LOCAL_INSPECTION_WAIT if activity.info().is_local else _INSPECTION_WAIT
            batch, checks = await self.check_content(await _read(signal), wait)
            return await self._ledger.write(commit, batch, checks, self._keyring, arrived)

        return await self._run(write)

    @activity.defn
    async def refuse(self, signal: RawValue) -> Result:
        """Record the refusal, or find the repeat. If the ledger is ahead, decide nothing."""

        async def write() -> Committed:
            batch = await self._ledger.read(_with_uploads, await _read(signal))
            return await self._ledger.write(commit_refusals, batch)

        return await self._run(write)

    @activity.defn
    async def give_up(self, signal: RawValue) -> Result:
        async def write() -> Committed:
            batch = await self._ledger.read(_with_uploads, await _read(signal))
            return await self._ledger.write(commit_failure, batch)

        return await self._run(write)

    @activity.defn
    async def catch_up(self, interrupted: bool) -> Result:
        """Store any system transition that is due: a timeout, an ended ancestor, a new policy."""
        write = partial(self._ledger.write, commit_handoff_transition, _handoff_id(), interrupted)
        return await self._run(write)

    async def check_content(self, batch: Batch, wait: float | None) -> tuple[Batch, CheckResults]:
        """Run the checks that are too slow to do under the lock. Inspect for `wait` seconds."""
        if not (batch.has_content or "redeem" in batch.verbs):
            return batch, {}

        def load(db: Connection) -> tuple[Batch, bool, OpaInputs, Inspection | None]:
            whole = _with_uploads(db, batch)
            handoff, ctx = lookups.load_decision_context(db, whole, {})
            has_new = any(is_new(each, ctx) for each in whole.submissions)
            return whole, has_new, opa_inputs(ctx), next_inspection(handoff, ctx, {})

        batch, has_new, inputs, inspection = await self._ledger.read(load)
        if has_new:
            try:
                await without_blocking(partial(require_no_secrets, batch), batch.request.size)
            except InvalidInput:
                raise NotARequest("it holds a secret") from None
        return batch, await self._opa.check(inputs) | await self._inspect(batch, inspection, wait)

    async def _inspect(
        self, batch: Batch, inspection: Inspection | None, wait: float | None
    ) -> CheckResults:
        """Inspect the results in turn, since each outcome decides what the next one applies to."""
        done: CheckResults = {}
        results = sum(isinstance(each, Complete) for each in batch.commands)

        def load_next(db: Connection) -> Inspection | None:
            return next_inspection(*lookups.load_decision_context(db, batch, {}), done)

        try:
            async with asyncio.timeout(wait):
                while inspection:
                    idempotency_key = inspection.submission.command.key
                    done[idempotency_key] = await self._inspector.check(inspection)
                    inspection = await self._ledger.read(load_next) if len(done) < results else None
                return done
        except TimeoutError:
            raise ApplicationError(
                "The result is still being inspected.",
                next_retry_delay=timedelta(seconds=1),
                category=ApplicationErrorCategory.BENIGN,
            ) from None

    async def _run(self, write: Callable[[], Awaitable[Committed]]) -> Result:
        """Run a write, and mask unexpected errors: they may quote an attachment into history."""
        began = time.time_ns()
        try:
            committed = await write()
            if committed.events:
                types = "+".join(event.fact.type for event in committed.events)
                about = {"tenant": committed.events[0].tenant, "subject": _handoff_id()}
                await report(self._ledger, "commit", began, **about, events=types)
            return Result.after(committed)
        except NotARequest as reason:
            _log.warning("Ignored a signal to %s: %s", _handoff_id(), reason)
            return Result(outcome=f"a signal was ignored, since {reason}", ignored=True)
        except ApplicationError:
            raise
        except Exception as error:
            if _is_outage(error):
                _log.warning("Retrying a workflow's write: %s", error)
                quiet = ApplicationErrorCategory.BENIGN  # or the SDK logs each attempt separately
                kind = type(error).__name__
                raise ApplicationError(str(error), type=kind, category=quiet) from None
            _log.exception("Unexpected error in the workflow of %s", _handoff_id())
            message = "An unexpected error. The worker's log has it."
            raise ApplicationError(message, type=type(error).__name__, non_retryable=True) from None


def _is_outage(error: Exception) -> bool:
    """Return whether the ledger or the service's keys are unavailable. That is retried forever."""
    lacks_a_key = isinstance(error, Refused) and error.code == Code.UNAVAILABLE
    return lacks_a_key or isinstance(error, LedgerError)


async def _read(signal: RawValue) -> Batch:
    read = partial(read_signal, _handoff_id(), signal)
    return await without_blocking(read, signal.payload.ByteSize())


def _with_uploads(db: Connection, batch: Batch) -> Batch:
    whole = uploads.with_attachments(db, batch)
    try:
        for submission in whole.submissions:
            _ = submission.manifest  # computes and caches the digests, outside the lock
    except InvalidInput:
        raise NotARequest("an attachment is malformed") from None
    return whole


def _handoff_id() -> str:
    return activity.info().workflow_id or ""
