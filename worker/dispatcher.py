"""Following the ledger: telling workflows what concerns them, and keeping the other deadlines.

Any number of these may run. Each errand can be done twice, and is crossed off only once done.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio.client import Client

from ..core.base.ids import is_handoff
from ..ledger import Ledger, LedgerError, lookups
from ..ledger.db.wakeups import NUDGES
from ..ledger.destinations import deliveries
from ..ledger.outbox import NOTICE, Errand, cross_off, errands
from ..ledger.write import uploads
from ..ledger.write.commit import commit_lapse
from ..workflows import nudge
from ..workflows.notice import send_notice

_log = logging.getLogger(__name__)
_AT_ONCE = 32
_PAUSE, _UPLOADS_PAUSE = 1, 60  # seconds


@dataclass(frozen=True)
class Follower:
    temporal: Client
    task_queue: str
    ledger: Ledger
    origin: str
    """Of the pages that notices link to."""

    async def run(self) -> None:
        with self.ledger.wakeups.watch(NUDGES) as watch:
            while True:
                try:
                    if await self._round():
                        continue
                except LedgerError as error:
                    _log.warning("Cannot follow the ledger: %s", error)
                await watch.change(at_most=_PAUSE)

    async def drop_expired_uploads(self) -> None:
        while True:
            with suppress(LedgerError):  # `run` reports an outage
                await self.ledger.write(uploads.drop_expired)
            await asyncio.sleep(_UPLOADS_PAUSE)

    async def _round(self) -> bool:
        """Whether anything got done, in which case there may be more."""
        found = await self.ledger.read(errands, datetime.now(UTC), _AT_ONCE)
        results = await asyncio.gather(*map(self._do, found), return_exceptions=True)
        done = []
        for errand, error in zip(found, results, strict=True):
            if error:
                _log.warning("Cannot see to %s yet: %s", errand.subject, error)
            else:
                done.append(errand)
        if done:
            await self.ledger.write(cross_off, done)
        return bool(done)

    async def _do(self, errand: Errand) -> None:
        if errand.subject == NOTICE and errand.position:
            for each in await self.ledger.read(
                deliveries, errand.tenant, errand.position, self.origin
            ):
                await send_notice(self.temporal, self.task_queue, each)
        elif not is_handoff(errand.subject):
            await self.ledger.write(commit_lapse, errand.tenant, errand.subject)
        elif handoff := await self.ledger.read(lookups.handoff, errand.subject):
            await nudge(self.temporal, self.task_queue, handoff)
