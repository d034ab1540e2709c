"""The background loop that a client's guards share, and its outbox of unsent settlements.

The loop lets a sync tool wait for the service from anywhere, even on an event loop, and keeps a
chain confirmed while the agent's own loop is blocked. The outbox resends each settlement until the
service answers. After its first failure, it also saves it to a file for the next process to send.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from ...core.authority import Budget
from ...core.authority.refusals import Refused
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import Label, Reply
from ...core.crypto.attachments import Attachment
from ...core.protocol.batch import SignedCommand
from ...core.protocol.outcomes import Outcome
from ...core.state.action import ActionState
from .._local.files import write_file
from .._transport.clock import awake
from .._transport.connection import Connection
from .._transport.loop import BackgroundLoop
from .._transport.signer import now
from ..errors import Unreachable
from .batcher import CommandBatcher, require_sendable
from .deliveries import Deliveries

_log = logging.getLogger(__name__)
_CLOSE_TIMEOUT = 60  # how long a closing client keeps trying to settle
_PAUSE = 0.2  # seconds
Send = Callable[[str, str, SignedCommand], Awaitable[Outcome]]


class Settlement(Reply):
    key: Label
    link: str
    call: str
    """Identifies the call, and is the same for its retries."""
    action: str
    outcome: str
    reason: str | None = None
    used: Budget | None = None
    result: Attachment | None = None
    only_after: tuple[str, SignedCommand] | None = None
    """The idempotency key and command of an unanswered reservation. Settle only if it applies."""


def is_reserved_by(command: SignedCommand, outcome: Outcome) -> bool:
    """Return whether this command reserved the action, and not an earlier one with its key."""
    return (outcome.command, outcome.state) == (command.envelope.digest, ActionState.RESERVED)


class Outbox:
    """The unsent settlements of a client. It outlives a guard that an outage has ended."""

    def __init__(self, connection: Connection, loop: BackgroundLoop, folder: Path | None) -> None:
        self._connection, self._loop, self._folder = connection, loop, folder
        self._sending: dict[str, tuple[Settlement, Future[None]]] = {}
        self._failures: dict[str, tuple[float, Unreachable | None]] = {}
        self.is_closed, self._closing = False, threading.Lock()
        batcher = CommandBatcher(connection)
        for file in sorted(folder.glob("*.json")) if folder else ():
            with suppress(OSError, InvalidInput, ValueError):  # another process may have sent it
                left = Settlement.model_validate_json(file.read_bytes())
                self._failures[left.key] = (0, None)
                self.add(left, batcher.send)

    def add(self, entry: Settlement, send: Send) -> None:
        """Start sending a settlement. Raises `InvalidInput` if it could never be sent."""
        command = self._signed(entry)
        with self._closing:
            if self.is_closed:  # a sync tool cannot be cancelled, so it may outlive its client
                self._leave_for_next_guard(entry)
                return
            sending = self._loop.start(self._keep_sending(entry, command, send))
            self._sending[entry.key] = (entry, sending)
        sending.add_done_callback(lambda _: self._sending.pop(entry.key))

    def close(self) -> None:
        """Save the settlements that are unsent, and any that are added later."""
        with self._closing:
            self.is_closed = True
        for each in self.unsent():
            self._leave_for_next_guard(each)

    def unsent(self, link: str | None = None) -> list[Settlement]:
        return [entry for entry, _ in self._sending.copy().values() if link in (None, entry.link)]

    def is_overdue(self, entry: Settlement) -> bool:
        return entry.key in self._failures

    async def wait(self, settlements: list[Settlement]) -> None:
        """Wait until all are sent. Raises `Unreachable` if sending fails beyond the timeout."""
        started = awake()
        for entry in settlements:
            if (found := self._sending.get(entry.key)) is None:
                continue
            sent = asyncio.wrap_future(found[1])
            while not (await asyncio.wait([sent], timeout=_PAUSE))[0]:
                failed_at, error = self._failures.get(entry.key, (started, None))
                if failed_at > started and awake() > started + self._connection.timeout:
                    raise Unreachable(
                        f"{entry.action} is {entry.outcome}, but the service has not"
                        f" been told yet. This client keeps trying. {error}"
                    )

    def _leave_for_next_guard(self, entry: Settlement) -> None:
        self._save(entry)
        _log.error(
            "%s is %s, but the service has not been told. The next guard on this machine will tell"
            " it, or run `handoff settle ID --done` or `handoff settle ID --not-done`.",
            entry.action,
            entry.outcome,
        )

    def _save(self, entry: Settlement) -> None:
        if self._folder:
            try:
                write_file(self._folder / f"{entry.key}.json", entry.text(), private=True)
            except (OSError, InvalidInput) as error:
                _log.warning("The settlement of %s is kept only in memory: %s", entry.action, error)

    async def _keep_sending(self, entry: Settlement, command: SignedCommand, send: Send) -> None:
        while True:
            try:
                if await self._is_reserved(entry, send):
                    await send(entry.link, entry.key, command)
                break
            except Unreachable as error:
                if not self.is_overdue(entry):
                    self._save(entry)
                self._failures[entry.key] = (awake(), error)
            except HandoffError as error:
                _log.warning("%s was not settled as %s: %s", entry.action, entry.outcome, error)
                break
            await asyncio.sleep(_PAUSE)
            command = self._signed(entry)  # an outage can outlast a signature
        if self._failures.pop(entry.key, None) and self._folder:
            with suppress(OSError):
                (self._folder / f"{entry.key}.json").unlink()

    async def _is_reserved(self, entry: Settlement, send: Send) -> bool:
        if entry.only_after is None:
            return True
        key, command = entry.only_after
        try:  # only the command's own outcome rules out that it applies later
            return is_reserved_by(command, await send(entry.link, key, command))
        except Refused:
            return False

    def _signed(self, entry: Settlement) -> SignedCommand:
        attached = (entry.result,) if entry.result else ()
        fields = {it: getattr(entry, it) for it in ("link", "action", "outcome", "reason", "used")}
        fields["result"] = entry.result.digest if entry.result else None
        command = self._connection.signer.command("settle", attached, entry.key, **fields)
        require_sendable(command)
        return command


class Background(BackgroundLoop):
    def __init__(self, connection: Connection, unsent: Path | None) -> None:
        super().__init__("handoff-guard", on_stop=connection.aclose)
        self.connection = connection
        self.closers: set[Callable[[], Awaitable[None]]] = set()
        self.calls: set[object] = set()
        """A token for each guarded call that has begun and not ended."""
        self.deliveries: dict[tuple[str, str | None], Deliveries] = {}
        """Keyed by link id and claim."""
        self.outbox = Outbox(connection, self, unsent)

    def drop_expired_deliveries(self) -> None:
        """Forget the links that may have ended after their last guard closed."""
        moment = now()
        for slot, it in self.deliveries.copy().items():
            if not it.guards and it.until and it.until < moment:
                self.deliveries.pop(slot, None)

    async def wait_until_settled(self, link: str | None = None) -> None:
        """Wait until the service knows how each finished call ended, or raise `Unreachable`."""
        if unsent := self.outbox.unsent(link):
            await self.run(self.outbox.wait(unsent))

    async def aclose(self) -> None:
        try:
            await asyncio.gather(*(close() for close in list(self.closers)))
            deadline = awake() + _CLOSE_TIMEOUT
            while self.outbox.unsent() and awake() < deadline:
                with suppress(Unreachable):
                    await self.wait_until_settled()
        finally:
            self.outbox.close()
            self.stop()
        await asyncio.to_thread(self.join)
