"""Settlements that the service has yet to hear of. Each is sent again until it answers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ...core.errors import HandoffError
from ..errors import Unreachable

_log = logging.getLogger(__name__)
_PAUSE = 0.2  # seconds


@dataclass(eq=False)
class Entry:
    link: str
    call: str
    """The same for a call and its retries."""
    action: str
    outcome: str
    send: Callable[[], Awaitable[object]]
    """Must be safe to repeat."""
    failure: tuple[float, Unreachable] | None = None


class Outbox:
    """It belongs to the client, so that it outlives the guard that an outage has ended."""

    def __init__(
        self, start: Callable[[Coroutine[Any, Any, None]], Future[None]], timeout: float
    ) -> None:
        self._start, self._timeout = start, timeout
        self._entries: dict[Entry, Future[None]] = {}

    def add(self, entry: Entry) -> None:
        self._entries[entry] = sending = self._start(self._send(entry))
        sending.add_done_callback(lambda _: self._entries.pop(entry))

    def open_entries(self, link: str | None = None) -> list[Entry]:
        return [each for each in self._entries.copy() if link in (None, each.link)]

    async def wait(self, entries: list[Entry]) -> None:
        """Until all are sent. Raises `Unreachable` if sending still fails after the timeout."""
        started = time.monotonic()
        for entry in entries:
            if (sending := self._entries.get(entry)) is None:
                continue
            sent = asyncio.wrap_future(sending)
            while not (await asyncio.wait([sent], timeout=_PAUSE))[0]:
                failed_at, error = entry.failure or (started, None)
                if failed_at > started and time.monotonic() > started + self._timeout:
                    raise Unreachable(
                        f"{entry.action} is {entry.outcome}, but the service has not heard so yet."
                        f" This client goes on telling it. {error}"
                    )

    async def _send(self, entry: Entry) -> None:
        while True:
            try:
                await entry.send()
            except Unreachable as error:
                entry.failure = (time.monotonic(), error)
                await asyncio.sleep(_PAUSE)
                continue
            except HandoffError as error:
                _log.warning("%s was not settled as %s: %s", entry.action, entry.outcome, error)
            return
