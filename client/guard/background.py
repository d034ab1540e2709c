"""The background thread and event loop that a client's guards share.

They let a sync tool wait for the service from anywhere, even on an event loop, and keep a chain
confirmed while the agent's own loop is blocked.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from .._transport.connection import Connection
from .._transport.loop import BackgroundLoop
from ..errors import Unreachable
from .deliveries import Deliveries
from .outbox import Outbox

_log = logging.getLogger(__name__)
_CLOSE_TIMEOUT = 60  # how long a closing client keeps trying to settle


class Background(BackgroundLoop):
    def __init__(self, connection: Connection, unsent: Path | None) -> None:
        super().__init__("handoff-guard", on_stop=connection.aclose)
        self.connection = connection
        self.closers: set[Callable[[], Awaitable[None]]] = set()
        self.deliveries: dict[tuple[str, str | None], Deliveries] = {}
        """Keyed by link id and claim."""
        self.outbox = Outbox(connection, self.start, unsent)

    async def wait_until_settled(self, link: str | None = None) -> None:
        """Wait until the service knows how each finished call ended, or raise `Unreachable`."""
        if unsent := self.outbox.unsent(link):
            await self.run(self.outbox.wait(unsent))

    async def aclose(self) -> None:
        try:
            await asyncio.gather(*(close() for close in list(self.closers)))
            deadline = time.monotonic() + _CLOSE_TIMEOUT
            while self.outbox.unsent() and time.monotonic() < deadline:
                with suppress(Unreachable):
                    await self.wait_until_settled()
        finally:
            for each in self.outbox.unsent():
                self.outbox.save(each)
                _log.error(
                    "%s is %s, but the service has not been told. The next guard on this machine"
                    " will tell it, or use `handoff settle`.",
                    each.action,
                    each.outcome,
                )
            self.stop()
        await asyncio.to_thread(self.join)
