"""Keeping connections that send nothing from using up the process's open files."""

import asyncio
import logging
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_log = logging.getLogger(__name__)
_REQUEST_SECONDS = 60  # to send a whole request


class Connections:
    """The connections of one server. At the limit, a new one replaces one that does no work."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.refused: dict[HttpToolsProtocol, None] = {}
        """Those whose request waits only for its refusal."""
        self.idle: dict[HttpToolsProtocol, float] = {}
        """Since when each has owed a request, or the rest of one. The oldest is first."""
        self.stalled: dict[HttpToolsProtocol, None] = {}
        """Those that have stopped reading their response."""

    def protocol(self) -> type[asyncio.Protocol]:
        return type("Protocol", (_Protocol,), {"pool": self})

    def close_overdue(self) -> None:
        cutoff = time.monotonic() - _REQUEST_SECONDS
        while self.idle and self.idle[oldest := next(iter(self.idle))] < cutoff:
            self._close(oldest)

    def admit(self, new: HttpToolsProtocol) -> None:
        if len(new.connections) > self.limit:
            _log.warning("Closing a connection: the limit on open files allows only %d", self.limit)
            self._close(next(iter(self.refused or self.idle or self.stalled), new))
        if not new.transport.is_closing():
            self.idle[new] = time.monotonic()

    def forget(self, connection: HttpToolsProtocol) -> None:
        self.refused.pop(connection, None)
        self.idle.pop(connection, None)
        self.stalled.pop(connection, None)

    def _close(self, connection: HttpToolsProtocol) -> None:
        self.forget(connection)
        connection.connections.discard(connection)
        connection.transport.abort()


class _Protocol(HttpToolsProtocol):
    """uvicorn times out a connection only between a response and the next request's first byte."""

    pool: Connections

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.pool.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.pool.forget(self)
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["on_refusal"] = self._on_refusal  # type: ignore[typeddict-unknown-key]

    def _on_refusal(self) -> None:
        if self in self.connections:
            self.pool.refused[self] = None

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle and not self.cycle.response_complete:
            self.pool.idle.pop(self, None)

    def on_response_complete(self) -> None:
        self.pool.refused.pop(self, None)
        super().on_response_complete()
        is_owed = self.cycle.response_complete or self.cycle.more_body
        if is_owed and self in self.connections:
            self.pool.idle.pop(self, None)
            self.pool.idle[self] = time.monotonic()

    def pause_writing(self) -> None:
        super().pause_writing()
        self.pool.stalled[self] = None

    def resume_writing(self) -> None:
        super().resume_writing()
        self.pool.stalled.pop(self, None)
