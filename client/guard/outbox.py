"""Settlements that the service has yet to hear of. Each is sent again until it answers.

One that has failed once is also kept in a file, so that the next process can send it.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.authority import Budget
from ...core.authority.refusals import Refused
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import Label, Reply
from ...core.crypto.attachments import Attachment
from ...core.protocol.batch import SignedCommand
from ...core.protocol.outcomes import Outcome
from ...core.state.action import ActionState
from .._local.files import write_file
from .._transport.connection import Connection
from ..errors import Unreachable
from .batcher import Courier, require_sendable

Send = Callable[[str, str, SignedCommand], Awaitable[Outcome]]

_log = logging.getLogger(__name__)
_PAUSE = 0.2  # seconds


class Settlement(Reply):
    key: Label
    link: str
    call: str
    """The same for a call and its retries."""
    action: str
    outcome: str
    reason: str | None = None
    used: Budget | None = None
    result: Attachment | None = None
    only_after: tuple[str, SignedCommand] | None = None
    """A command that got no answer, with its key. There is nothing to settle unless it applies."""


def reserved_by(command: SignedCommand, outcome: Outcome) -> bool:
    """Whether this very command reserved the action, and not an earlier one with its key."""
    return (outcome.command, outcome.state) == (command.envelope.digest, ActionState.RESERVED)


class Outbox:
    """It belongs to the client, so that it outlives the guard that an outage has ended."""

    def __init__(
        self,
        connection: Connection,
        start: Callable[[Coroutine[Any, Any, None]], Future[None]],
        folder: Path | None,
    ) -> None:
        self._connection, self._start, self._folder = connection, start, folder
        self._sending: dict[str, tuple[Settlement, Future[None]]] = {}
        self._failures: dict[str, tuple[float, Unreachable | None]] = {}
        courier = Courier(connection)
        for file in sorted(folder.glob("*.json")) if folder else ():
            with suppress(OSError, InvalidInput, ValueError):  # another process may have sent it
                left = Settlement.model_validate_json(file.read_bytes())
                self._failures[left.key] = (0, None)
                self.add(left, courier.send)

    def add(self, it: Settlement, send: Send) -> None:
        """Raises `InvalidInput` if it could never be sent."""
        sending = self._start(self._keep_sending(it, self._signed(it), send))
        self._sending[it.key] = (it, sending)
        sending.add_done_callback(lambda _: self._sending.pop(it.key))

    def unsent(self, link: str | None = None) -> list[Settlement]:
        return [it for it, _ in self._sending.copy().values() if link in (None, it.link)]

    def is_overdue(self, it: Settlement) -> bool:
        return it.key in self._failures

    async def wait(self, settlements: list[Settlement]) -> None:
        """Until all are sent. Raises `Unreachable` if sending still fails after the timeout."""
        started = time.monotonic()
        for it in settlements:
            if (found := self._sending.get(it.key)) is None:
                continue
            sent = asyncio.wrap_future(found[1])
            while not (await asyncio.wait([sent], timeout=_PAUSE))[0]:
                failed_at, error = self._failures.get(it.key, (started, None))
                if failed_at > started and time.monotonic() > started + self._connection._timeout:
                    raise Unreachable(
                        f"{it.action} is {it.outcome}, but the service has not heard so yet."
                        f" This client goes on telling it. {error}"
                    )

    def save(self, it: Settlement) -> None:
        if self._folder:
            try:
                write_file(self._folder / f"{it.key}.json", it.text(), private=True)
            except (OSError, InvalidInput) as error:
                _log.warning("The settlement of %s is kept only in memory: %s", it.action, error)

    async def _keep_sending(self, it: Settlement, command: SignedCommand, send: Send) -> None:
        while True:
            try:
                if await self._is_reserved(it, send):
                    await send(it.link, it.key, command)
                break
            except Unreachable as error:
                if not self.is_overdue(it):
                    self.save(it)
                self._failures[it.key] = (time.monotonic(), error)
            except HandoffError as error:
                _log.warning("%s was not settled as %s: %s", it.action, it.outcome, error)
                break
            await asyncio.sleep(_PAUSE)
            command = self._signed(it)  # an outage can outlast a signature
        if self._failures.pop(it.key, None) and self._folder:
            with suppress(OSError):
                (self._folder / f"{it.key}.json").unlink()

    async def _is_reserved(self, it: Settlement, send: Send) -> bool:
        if it.only_after is None:
            return True
        key, command = it.only_after
        try:  # only the command's own outcome rules out that it applies later
            return reserved_by(command, await send(it.link, key, command))
        except Refused:
            return False

    def _signed(self, it: Settlement) -> SignedCommand:
        attached = (it.result,) if it.result else ()
        said = {name: getattr(it, name) for name in ("link", "action", "outcome", "reason", "used")}
        said["result"] = it.result.digest if it.result else None
        command = self._connection.signer.command("settle", attached, it.key, **said)
        require_sendable(command)
        return command
