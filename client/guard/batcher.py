"""Batching a guard's commands. Those queued during one request go together in the next."""

import asyncio
from collections import deque
from typing import NamedTuple

from ...core.authority.refusals import Refused
from ...core.base import limits
from ...core.base.encoding import check_nesting
from ...core.protocol.batch import SignedCommand
from ...core.protocol.outcomes import Outcome
from ...core.views.replies import Problem
from .._transport.connection import Connection, checked_request


class _Queued(NamedTuple):
    link: str
    idempotency_key: str
    command: SignedCommand
    answer: asyncio.Future[Outcome]


def require_sendable(command: SignedCommand) -> None:
    """Check a command before it is queued, since an unreadable one would fail its whole batch."""
    request = checked_request((command,))
    for attachment in request.attachments:
        _ = attachment.digest
    check_nesting(request.plain())


class CommandBatcher:
    """Sends queued commands, one request at a time. Use it only on the background loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queue: deque[_Queued] = deque()
        self._sending: asyncio.Task[None] | None = None

    async def send(self, link: str, key: str, command: SignedCommand) -> Outcome:
        answer: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._queue.append(_Queued(link, key, command, answer))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        outcome = await answer
        if outcome.refusal:
            raise Refused(outcome.refusal)
        return outcome

    async def _send_all(self) -> None:
        while self._queue:
            batch = self._take()
            try:
                outcomes = await self._outcomes([each.command for each in batch])
                for (*_, answer), outcome in zip(batch, outcomes, strict=True):
                    if not answer.done():
                        answer.set_result(outcome)
            except Exception as error:
                for *_, answer in batch:
                    if not answer.done():
                        answer.set_exception(error)

    async def _outcomes(self, commands: list[SignedCommand]) -> tuple[Outcome, ...]:
        try:
            return await self._connection.send(*commands)
        except Refused as error:
            if isinstance(error.refusal, Problem) and error.refusal.outcomes:
                return error.refusal.outcomes
            raise

    def _take(self) -> list[_Queued]:
        """Dequeue as many commands as fit, under one link and with distinct idempotency keys."""
        batch: list[_Queued] = []
        keys, signed, attached = set(), 0, 0
        while self._queue and len(batch) < limits.COMMANDS_PER_REQUEST:
            link, key, command, _ = self._queue[0]
            signed += command.envelope.payload_size
            attached += sum(each.size for each in command.attachments)
            full = signed > limits.COMMAND_BYTES or attached > limits.ATTACHMENT_BYTES
            if batch and (full or key in keys or link != batch[0].link):
                break
            keys.add(key)
            batch.append(self._queue.popleft())
        return batch
