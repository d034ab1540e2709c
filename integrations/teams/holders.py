"""An agent and its authority. The base class is the first agent, which works under its grant."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from ...client import Client, Guard, Refused
from ...client.client import session_of, sign_only_client
from ...client.errors import Unsent
from ...client.guard.at_most_once import refusal_of
from ...client.guard.proxying import set_approval_timeout
from ...client.guard.state import GuardOptions
from ...client.opening import open_guard
from ...core.policy import describe_needs
from ...core.protocol.commands import Create
from ...core.protocol.packet import Packet
from ...core.state.action import ActionState
from .errors import Paused, outside_a_turn
from .history import Entry
from .timeouts import waiting

if TYPE_CHECKING:
    from .receivers import BaseReceiver, Receiver
    from .turns import Turn

_log = logging.getLogger(__name__)


class Holder:
    """An agent and its authority during one turn. Use it only on the background loop."""

    def __init__(self, turn: "Turn", name: str, sender: "Holder | None" = None) -> None:
        self.turn, self.name, self.sender = turn, name, sender
        self.sent: list[BaseReceiver] = []
        """Its handoffs that are open, or were in this turn."""
        self.earlier: list[Receiver] = []
        """The handoffs of its earlier attempts, which it gets in place of new ones."""
        self.history: list[Entry] = []
        """What its model was last shown, from which a handoff's context is built."""
        self.transfers = 0
        self.final: tuple[Any] | None = None
        """In a `Team`, the answer that ends its run in place of its model's."""
        self._guard: Guard | None = None
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()

    @property
    def client(self) -> Client:
        return self.turn.clients[self.name]

    @property
    def is_running(self) -> bool:
        return self._guard is not None

    @property
    def senders(self) -> Iterator["Holder"]:
        """The holders above it, nearest first."""
        if self.sender:
            yield self.sender
            yield from self.sender.senders

    async def guard(self) -> Guard:
        """Return its guard. The first call of a turn opens it."""
        async with self._opening:
            if self._guard is None:
                if self.turn.has_ended:
                    raise outside_a_turn()
                self._guard = guard = await self._open()
                if self.turn.has_ended:  # meanwhile, so nothing else would close it
                    await self.close()
                    raise outside_a_turn()
                if self.turn.wait is not None:
                    set_approval_timeout(guard, self.turn.wait)
            return self._guard

    async def payer(self) -> Guard:
        """Return the guard that pays for its model: the nearest with a budget of money, if any."""
        for each in (self, *self.senders):
            if await each.has_money():
                return await each.guard()
        return await self.guard()

    async def has_money(self) -> bool:
        return (await self.guard()).authority.money is not None

    async def decision_on(self, action_id: str) -> Refused | None:
        """Wait until an action is decided, and return its refusal, if any. Raises `Paused`."""
        action, wait = await self.client.action(action_id), self.turn.wait
        if action.state is ActionState.WAITING and wait is None:
            needs = describe_needs(action.status.needed)
            _log.warning("Waiting for %s: handoff approve %s", needs, action.id)
        try:
            with waiting():
                await action.wait(timeout=wait)
        except TimeoutError:
            raise Paused(action.status) from None
        return refusal_of(action.status)

    async def draft(self, terms: dict[str, Any]) -> Packet:
        """Return the packet that `delegate` would send."""
        try:
            await sign_only_client(self.client).delegate(**terms)
        except Unsent as unsent:
            create = unsent.batch.first
        assert isinstance(create, Create)
        return create.packet

    async def close(self, error: BaseException | None = None) -> None:
        """Close its guard. After an error, the same calls in a later run count as retries."""
        self._guard = None
        await self._stack.__aexit__(type(error) if error else None, error, None)

    async def _open(self) -> Guard:
        turn = self.turn
        options = GuardOptions(turn.observes, conversation=f"{turn.store} {turn.conversation}")
        opening = open_guard(session_of(turn.first.client), turn.under, options)
        return await self._stack.enter_async_context(opening)
