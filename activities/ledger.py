"""Reading and writing the ledger."""

import asyncio
import logging

from sqlalchemy import Connection
from temporalio import activity
from temporalio.common import RawValue

from ..core.batch import Batch
from ..core.errors import InvalidInput
from ..core.keys import PrivateKey
from ..core.standing import Inquiry
from ..ledger import Change, Committed, Ledger, Record, lookups
from ..ledger.commit import commit, record
from .intake import Case, read_signal, unpacked

_log = logging.getLogger(__name__)


class LedgerActivities:
    """A commit is never a local activity: one of those can run though its task is not stored."""

    def __init__(self, ledger: Ledger, service_key: PrivateKey) -> None:
        self._ledger = ledger
        self._service_key = service_key

    @activity.defn
    async def load(self, handoff_id: str) -> Record:
        return await self._ledger.read(record, handoff_id)

    @activity.defn
    async def look_up(self, handoff_id: str, signal: RawValue) -> Case | None:
        """None for a signal that is no well-formed request for this handoff."""

        def look(db: Connection) -> Case:
            batch = read_signal(handoff_id, signal)
            return Case(
                commands=unpacked(batch), standing=lookups.standing(db, Inquiry.about(batch))
            )

        try:
            return await self._ledger.read(look)
        except InvalidInput as error:
            _log.warning("Ignored a signal to %s: %s", handoff_id, error)
            return None

    @activity.defn
    async def commit(self, change: Change, signal: RawValue) -> Committed | None:
        # Parsed before the write lock is taken, since a large request would hold it for long.
        return await self._commit(
            change, await asyncio.to_thread(read_signal, change.handoff, signal)
        )

    @activity.defn
    async def commit_expiry(self, change: Change) -> Committed | None:
        return await self._commit(change, None)

    async def _commit(self, change: Change, batch: Batch | None) -> Committed | None:
        committed = await self._ledger.write(commit, change, batch, self._service_key)
        self._ledger.wakeups.wake(change.tenant, change.handoff)
        return committed
