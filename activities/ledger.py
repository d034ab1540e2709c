"""Reading and writing the ledger."""

import asyncio
import logging
import time
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ..core import limits
from ..core.batch import Batch, require_no_secrets
from ..core.errors import InvalidInput
from ..core.handoff import Handoff
from ..core.service_keys import Keyring
from ..core.standing import Finding, Standing
from ..core.veto import is_new
from ..ledger import Change, Committed, Ledger, Record, lookups
from ..ledger.commit import commit, record
from .engine import Engine
from .inspection import Inspector
from .intake import PAYLOAD_BYTES, Case, read_signal, unpacked, without_blocking
from .reporting import report

_log = logging.getLogger(__name__)
_INSPECTION_WAIT = 5  # seconds
LONGEST_LOCAL_RETRY = timedelta(seconds=10)
"""A longer pause before a retry is a timer, during which no workflow task is open."""


class LedgerActivities:
    """A commit is never a local activity: one of those can run though its task is not stored."""

    def __init__(self, ledger: Ledger, keyring: Keyring, engine: Engine) -> None:
        self._engine = engine
        self._inspector = Inspector()
        self._ledger = ledger
        self._keyring = keyring

    @activity.defn
    async def load(self, handoff_id: str) -> Record:
        return await self._ledger.read(record, handoff_id)

    @activity.defn
    async def look_up(self, handoff_id: str, signal: RawValue) -> Case | None:
        """None for a signal that is no well-formed request for this handoff."""

        def look(db: Connection) -> tuple[Batch, Handoff | None, Standing]:
            batch = read_signal(handoff_id, signal)
            return batch, *lookups.standing(db, batch)

        try:
            batch, handoff, standing = await self._ledger.read(look)
            if any(is_new(each, standing) for each in batch.submissions):
                scan = partial(require_no_secrets, batch)
                await without_blocking(scan, signal.payload.ByteSize())
            findings = await self._engine.findings(batch, standing)
            findings |= await self._inspect(batch, handoff, standing)
            case = Case(commands=unpacked(batch), standing=standing.but(findings=findings))
            # Temporal would fail the task for good.
            limits.within_bytes("its standing", len(case.model_dump_json().encode()), PAYLOAD_BYTES)
        except InvalidInput:
            why = "it is no request for it, or is sealed under a key that this worker lacks"
            _log.warning("Ignored a signal to %s: %s", handoff_id, why)  # the error may quote it
            return None
        return case

    @activity.defn
    async def commit(self, change: Change, signal: RawValue) -> Committed | None:
        # Parsed before the write lock is taken, since a large request would hold it for long.
        read = partial(read_signal, change.handoff, signal)
        return await self._commit(change, await without_blocking(read, signal.payload.ByteSize()))

    @activity.defn
    async def commit_lapse(self, change: Change) -> Committed | None:
        return await self._commit(change, None)

    async def _inspect(
        self, batch: Batch, handoff: Handoff | None, standing: Standing
    ) -> dict[str, Finding]:
        """A slow inspection goes on without its workflow task, whose slot other handoffs need."""
        try:
            async with asyncio.timeout(_INSPECTION_WAIT):
                return await self._inspector.findings(batch, handoff, standing)
        except TimeoutError:
            raise ApplicationError(
                "The result is still being inspected.",
                next_retry_delay=LONGEST_LOCAL_RETRY + timedelta(seconds=1),
                category=ApplicationErrorCategory.BENIGN,
            ) from None

    async def _commit(self, change: Change, batch: Batch | None) -> Committed | None:
        began = time.time_ns()
        committed = await self._ledger.write(commit, change, batch, self._keyring)
        if committed and change.events:
            facts = "+".join(event.fact.type for event in committed.events) or "actions"
            about = {"tenant": change.tenant, "subject": change.handoff, "events": facts}
            await report(self._ledger, "commit", began, **about)
        return committed
