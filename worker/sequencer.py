"""Adding committed events to the audit logs. Any number of sequencers may run."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from ..core.base.errors import HandoffError
from ..core.identity.service_keys import Keyring
from ..ledger import Ledger, audit_log
from ..ledger.db.wakeups import UNNUMBERED_TOPIC

_log = logging.getLogger(__name__)
_BATCH = 0.5  # seconds


@dataclass(frozen=True)
class Sequencer:
    ledger: Ledger
    keyring: Keyring

    async def run(self) -> None:
        async with asyncio.TaskGroup() as both:
            both.create_task(self._number())
            both.create_task(self._sequence())

    async def _number(self) -> None:
        """Assign cursors without delay, since the event stream waits for them."""
        with self.ledger.wakeups.watch(UNNUMBERED_TOPIC) as watch:
            while True:
                await watch.change()
                await self._for_each(audit_log.unnumbered_tenants, audit_log.number)

    async def _sequence(self) -> None:
        sequence = partial(audit_log.sequence, keyring=self.keyring)
        while True:
            await self._for_each(audit_log.lagging_tenants, sequence)
            await asyncio.sleep(_BATCH)

    async def _for_each(
        self, find: Callable[[Connection], Sequence[str]], do: Callable[[Connection, str], None]
    ) -> None:
        try:
            writes = [self.ledger.write(do, tenant) for tenant in await self.ledger.read(find)]
            errors = await asyncio.gather(*writes, return_exceptions=True)
        except HandoffError as error:
            errors = [error]
        for each in filter(None, errors):
            _log.warning("Cannot add to the audit log yet: %s", each)
