"""The one rule for readiness, which `/readyz`, the metrics and `handoff doctor` all use."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from sqlalchemy.exc import DBAPIError
from temporalio.client import Client
from temporalio.service import RPCError

from ..api.health import Fault, Part
from ..core.identity.service_keys import Keyring
from ..ledger import Ledger, LedgerError, lookups
from ..ledger.db import writability
from ..worker.heartbeat import count_workers
from .temporal_health import WriteFailures, fault_of, namespace_fault, start_fault

Faults = dict[Part, Fault]

_log = logging.getLogger(__name__)
_CACHE_SECONDS = 1
_READ_SECONDS = 3
_WAIT_SECONDS = 4  # under the 5 that a probe is commonly given
_FULL_SECONDS = 10

_NOT_CHECKED = Fault("A first check has not finished.", "Ask again in a few seconds.")
_NO_LEDGER = Fault("The ledger does not answer.", "Check its database, and HANDOFF_DATABASE_URL.")
_EMPTY = Fault("The ledger is empty.", "Restore it from a backup.")
_FULL = Fault("The ledger's disk is full or failing.", "Free some space there.")
_READ_ONLY = Fault(
    "The ledger is read-only.",
    "Point HANDOFF_DATABASE_URL at the primary or promote this standby; or make the file writable.",
)
_NO_WRITES = Fault(
    "Writes to the ledger fail or hang.",
    "Look for a held lock, a lost synchronous replica or missing privileges.",
)
_NO_KEYS = Fault(
    "This process lacks the service's current keys.", "Give it the files from the last rotation."
)


class Readiness:
    """Checks run only when asked for, and at most once a second however many ask."""

    def __init__(
        self, ledger: Ledger, tenant: str, keyring: Keyring, temporal: Client, task_queue: str
    ) -> None:
        self._ledger, self._tenant, self._keyring = ledger, tenant, keyring
        self._temporal, self._task_queue = temporal, task_queue
        noting = (it for it in temporal.config()["interceptors"] if isinstance(it, WriteFailures))
        self._failures = next(noting, WriteFailures())
        self._reported: dict[Part, Fault | None] = {}
        self._checks = (
            _Cached(self._check_writes, "ledger"),
            _Cached(self._check_reads, "ledger", "keys"),  # later, so that its fault is reported
            _Cached(self._check_temporal, "temporal", "worker"),
        )

    async def faults(self, parts: Collection[Part]) -> Faults:
        wanted = (check for check in self._checks if {*check.parts} & {*parts})
        found = await asyncio.gather(*(check.result() for check in wanted))
        faults = {part: fault for each in found for part, fault in each.items() if part in parts}
        for part in parts:
            if part in faults and faults[part] != self._reported.get(part):
                _log.warning("Not ready: %s", faults[part])
            self._reported[part] = faults.get(part)
        return faults

    async def temporal_is_failing(self) -> bool:
        """Return whether Temporal fails while the ledger works, which rules out a full disk.

        It checks only after a call to Temporal has failed, so that an idle service does no work.
        """
        return self._failures.seen and {*await self.faults(["temporal", "ledger"])} == {"temporal"}

    async def _check_reads(self) -> Faults:
        try:
            reading = self._ledger.read(lookups.service_keys, self._tenant)
            keys = await asyncio.wait_for(reading, _READ_SECONDS)
        except (TimeoutError, LedgerError, DBAPIError):
            return {"ledger": _NO_LEDGER}
        return {"keys": _NO_KEYS} if keys and not self._keyring.holds(keys) else {}

    async def _check_writes(self) -> Faults:
        fault = await write_fault(self._ledger)
        return {"ledger": fault} if fault else {}

    async def _check_temporal(self) -> Faults:
        in_doubt, self._failures.seen = self._failures.seen, False
        faults = await temporal_faults(self._temporal, self._task_queue, in_doubt)
        self._failures.seen |= "temporal" in faults
        return faults


async def write_fault(ledger: Ledger) -> Fault | None:
    try:
        has_a_tenant = await ledger.write(writability.try_writing)
    except (LedgerError, DBAPIError) as error:
        if writability.is_read_only(error):
            return _READ_ONLY
        return _FULL if writability.is_full(error) else _NO_WRITES
    # A small write can still fit on a disk that has no room for a command.
    if ledger.was_full and time.monotonic() - ledger.was_full < _FULL_SECONDS:
        return _FULL
    return None if has_a_tenant else _EMPTY


async def temporal_faults(temporal: Client, task_queue: str, try_a_start: bool) -> Faults:
    fault = await namespace_fault(temporal)
    if fault is None and try_a_start:
        fault = await start_fault(temporal, task_queue)
    if fault:
        return {"temporal": fault}
    try:
        if await count_workers(temporal, task_queue):
            return {}
    except RPCError as error:
        return {"temporal": fault_of(error, temporal.namespace)}
    return {
        "worker": Fault(f"No worker has polled {task_queue} recently.", "Run `handoff worker`.")
    }


class _Cached:
    """A check whose callers share one run."""

    def __init__(self, check: Callable[[], Awaitable[Faults]], *parts: Part) -> None:
        self._check, self.parts = check, parts
        self._faults: Faults = {parts[0]: _NOT_CHECKED}
        self._running: asyncio.Task[None] | None = None
        self._fresh_until = 0.0

    async def result(self) -> Faults:
        """While a check is slow the last result stands, so that a busy process stays ready."""
        if (self._running is None or self._running.done()) and time.monotonic() > self._fresh_until:
            self._running = asyncio.create_task(self._run())
        assert self._running
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(self._running), _WAIT_SECONDS)
        return self._faults

    async def _run(self) -> None:
        self._faults = await self._check()
        self._fresh_until = time.monotonic() + _CACHE_SECONDS
