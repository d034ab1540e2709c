"""Reading and writing the ledger."""

from temporalio import activity

from ..core.keys import PrivateKey
from ..core.standing import Inquiry, Standing
from ..ledger import Change, Committed, Ledger, Record, lookups
from ..ledger.commit import commit, record


class LedgerActivities:
    def __init__(self, ledger: Ledger, service_key: PrivateKey) -> None:
        self._ledger = ledger
        self._service_key = service_key

    @activity.defn
    async def load(self, handoff_id: str) -> Record:
        return await self._ledger.read(record, handoff_id)

    @activity.defn
    async def look_up(self, inquiry: Inquiry) -> Standing:
        return await self._ledger.read(lookups.standing, inquiry)

    @activity.defn
    async def commit(self, change: Change) -> Committed | None:
        """Never a local activity: one of those can run though its workflow task is not stored."""
        committed = await self._ledger.write(commit, change, self._service_key)
        self._ledger.wakeups.wake(change.tenant, change.handoff)
        return committed
