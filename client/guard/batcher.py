"""Sending a guard's actions. Those that pile up during one request go together in the next."""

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


class _Parcel(NamedTuple):
    link: str
    key: str
    command: SignedCommand
    answer: asyncio.Future[Outcome]


def require_sendable(command: SignedCommand) -> None:
    """One that the service could not read would take those that travel with it along."""
    request = checked_request((command,))
    for attachment in request.attachments:
        _ = attachment.digest
    check_nesting(request.plain())


class Courier:
    """For the background's loop only."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queue: deque[_Parcel] = deque()
        self._sending: asyncio.Task[None] | None = None

    async def send(self, link: str, key: str, command: SignedCommand) -> Outcome:
        answer: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._queue.append(_Parcel(link, key, command, answer))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        outcome = await answer
        if outcome.refusal:
            raise Refused(outcome.refusal)
        return outcome

    async def _send_all(self) -> None:
        while self._queue:
            parcels = self._take()
            try:
                outcomes = await self._outcomes([each.command for each in parcels])
                for (*_, answer), outcome in zip(parcels, outcomes, strict=True):
                    if not answer.done():
                        answer.set_result(outcome)
            except Exception as error:
                for *_, answer in parcels:
                    if not answer.done():
                        answer.set_exception(error)

    async def _outcomes(self, commands: list[SignedCommand]) -> tuple[Outcome, ...]:
        try:
            return await self._connection.send(*commands)
        except Refused as no:
            if isinstance(no.refusal, Problem) and no.refusal.outcomes:
                return no.refusal.outcomes
            raise

    def _take(self) -> list[_Parcel]:
        """As many as fit, under one link and each with a key of its own."""
        parcels: list[_Parcel] = []
        keys, signed, attached = set(), 0, 0
        while self._queue and len(parcels) < limits.COMMANDS_PER_REQUEST:
            link, key, command, _ = self._queue[0]
            signed += command.envelope.payload_size
            attached += sum(each.size for each in command.attachments)
            full = signed > limits.COMMAND_BYTES or attached > limits.ATTACHMENT_BYTES
            if parcels and (full or key in keys or link != parcels[0].link):
                break
            keys.add(key)
            parcels.append(self._queue.popleft())
        return parcels
