"""`BaseTeam`: for an app that has no runner of its own. Each request is one run of the framework.

A receiver that does not keep the conversation runs within its sender's call, from its brief alone.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...client import Handoff, NeedsRework, Refused
from ...client._transport.signer import new_idempotency_key
from ...client.client import session_of
from ...client.guard.guard import enforcing
from ...core.base.errors import InvalidInput
from ...core.base.text import listed, quoted
from .calls import Answered
from .clients import background
from .context import as_text
from .errors import NotDone, stops_the_run
from .history import Entry
from .holders import Holder
from .receivers import Receiver
from .runs import Run
from .turns import BaseHandoffs, Turn

A = TypeVar("A")
OnText = Callable[[str], None] | None

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stored:
    """The end of a stored conversation."""

    entries: Sequence[Entry]
    is_interrupted: bool = False
    """Whether its run was interrupted for a handoff or an approval."""
    has_next_step: bool = False

    @property
    def last(self) -> Entry:
        return self.entries[-1] if self.entries else Entry("system")

    @property
    def is_paused(self) -> bool:
        return self.is_interrupted or any(call.to for call in self.last.calls)

    @property
    def is_unfinished(self) -> bool:
        is_within_a_call = self.last.role == "tool" or bool(self.last.calls)
        return self.is_interrupted or self.has_next_step or is_within_a_call


class BaseTeam(ABC, Generic[A]):
    """The base class of each framework's `Team`, which runs agents and their signed handoffs."""

    def __init__(
        self, handoffs: BaseHandoffs, agents: Mapping[str, A], store: Sequence[str] = ()
    ) -> None:
        """Check the agents against the team file. Conversation ids are unique within `store`."""
        self._handoffs, self._store, self._file = handoffs, store, handoffs._file
        handoffs._check(next(iter(agents), ""), agents.values())
        named = ((self._file.name_of(name), agent) for name, agent in agents.items())
        self._agents = {name: agent for name, agent in named if name}
        self._first = next(iter(self._agents))
        for route in self._file.handoffs:
            is_local = route.sender in self._agents and not route.remote
            if is_local and route.receiver not in self._agents:
                raise InvalidInput(
                    f"The team has no agent {route.receiver}. Add it, or if it runs elsewhere, give"
                    " its handoff `remote: true`."
                )

    @abstractmethod
    async def _stored(self, conversation: str) -> Stored:
        """Return how the conversation's last run has left it."""

    @abstractmethod
    async def _run(self, turn: Turn, message: str | None, on_text: OnText) -> Any:
        """Run the framework on a message or, without one, from where it stopped."""

    @abstractmethod
    def _converse(self, name: str) -> Callable[[str], Awaitable[Any]]:
        """Return a function that gives an agent a message, in a new conversation in memory."""

    async def run(
        self,
        message: str,
        *,
        conversation: str | None = None,
        wait: float | None = None,
        under: str | None = None,
        trace: str | None = None,
    ) -> Any:
        """Give the team the user's message, and return its answer.

        `conversation` is the id in the framework's store, and the handoffs' work id. Raises
        `Paused` after `wait` seconds of waiting for someone else. `under` selects the first agent's
        grant, if it has several. `trace` is a W3C traceparent, by default the current span's.
        """
        return await self._take_turn(message, conversation, wait, under, trace, None)

    async def resume(
        self,
        conversation: str,
        *,
        wait: float | None = None,
        under: str | None = None,
        trace: str | None = None,
    ) -> Any:
        """Continue a run that has paused. If the run has ended, return its answer.

        If another run is active in the conversation, wait up to `wait` seconds for it to finish.
        """
        return await self._take_turn(None, conversation, wait, under, trace, None)

    async def stream(
        self,
        message: str | None = None,
        *,
        conversation: str | None = None,
        wait: float | None = None,
        under: str | None = None,
        trace: str | None = None,
    ) -> AsyncIterator[str]:
        """Do what `run` does, or without a message what `resume` does, and yield the text.

        The answer of a receiver without `until` comes in one piece, after its inspection.
        """
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        options = (conversation, wait, under, trace, pieces.put_nowait)
        running = asyncio.create_task(self._take_turn(message, *options))
        running.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            running.result()
        finally:
            if running.cancel():
                await asyncio.wait([running])

    async def serve(self, name: str | None = None, *, at_once: int = 8) -> None:
        """Take each handoff offered to the agent `name`, by default the first, until cancelled."""
        name, free = name or self._first, asyncio.Semaphore(at_once)
        if name not in self._agents:
            known = listed(self._agents, "and")
            raise InvalidInput(f"The team has {known}, but no {quoted(name)}.")

        async def take(offer: Handoff) -> None:
            try:
                await self._serve(name, offer)
            except Exception as error:
                _log.warning("%s did not finish %s: %r", name, offer.id, error)
            finally:
                free.release()

        async with self._handoffs._connect(name) as client, asyncio.TaskGroup() as group:
            async for offer in client.offers():
                await free.acquire()
                group.create_task(take(offer))

    async def _take_turn(
        self,
        message: str | None,
        conversation: str | None,
        wait: float | None,
        under: str | None,
        trace: str | None,
        on_text: OnText,
    ) -> Any:
        if conversation is None and (wait is not None or message is None):
            raise InvalidInput("A run that may pause needs a `conversation` to be resumed by.")
        conversation = conversation or f"c_{new_idempotency_key()}"
        turn = Turn(self._handoffs, conversation, wait, under, trace, self._store, self._receive)
        turn.lock_wait = wait if message is None else 0
        async with turn:
            stored = await self._stored(conversation)
            if message is not None and stored.is_paused:
                raise InvalidInput(f"{quoted(conversation)} waits for a handoff. Resume it first.")
            if message is None and not stored.is_unfinished:
                if stored.last.role != "assistant":
                    raise InvalidInput(
                        f"No run is paused in the conversation {quoted(conversation)}."
                    )
                if on_text:
                    on_text(stored.last.text)
                return stored.last.text
            with (await background().run(turn.first.guard())).applied():
                answer = await self._run(turn, message, on_text)
        if turn.paused:
            raise turn.paused
        if turn.run.is_paused:
            raise pause_error()
        answering = (*turn.run.receivers[-1:], turn.first)
        return _final(next((it for it in answering if it.final), turn.first), answer)

    async def _receive(self, run: Run) -> Answered:
        """Run the receiver of the call that `run` is for, and return what its sender gets."""
        (receiver,) = run.receivers
        assert isinstance(receiver, Receiver)
        try:
            output = await self._work(run, receiver)
        except Exception as error:
            if stops_the_run(error) or isinstance(error, NotDone) or not receiver.is_running:
                raise
            _log.warning("%s did not finish %s: %r", receiver.name, receiver.handoff.id, error)
            run.error = None
            await background().run(receiver.fail(error))
            raise await background().run(receiver.give_up("its receiver stopped")) from None
        if receiver.handoff.packet.mode == "delegation":
            return Answered(as_text(receiver.result and receiver.result[0]))
        run.owner.final = (output,)
        return Answered(f"{receiver.handoff.status.receiver} took over, and has answered.")

    async def _work(self, run: Run, receiver: Receiver) -> Any:
        """Run a receiver until its result is verified, and return that, typed if it ran here."""
        output = None
        while True:
            await background().run(receiver.start(starts_over=True))
            if receiver.result:
                is_typed = not isinstance(output, str | None)
                return output if is_typed else receiver.result[0]
            task, say = await background().run(receiver.task()), self._converse(receiver.name)
            message = receiver.input = task.brief()
            receiver.messages = None
            while receiver.is_running:
                receiver.is_expected, receiver.answer, receiver.final = True, None, None
                async with enforcing(task):
                    output = _final(receiver, await say(message))
                if run.error or run.is_paused:
                    raise run.error or run.turn.paused or pause_error()
                try:
                    await background().run(receiver.complete(output))
                except NeedsRework as rework:  # the service limits the number of reworks
                    message = f"{rework} Answer again."
            if receiver.sender is None:
                return output

    async def _serve(self, name: str, offer: Handoff) -> None:
        turn = Turn(self._handoffs, offer.packet.work, None, None, None, (), self._receive)
        with turn.clients.in_use():
            own = Handoff(session_of(turn.clients[name]), offer.status)
            run = Run(turn, receiver := Receiver(turn, name, None, own))
            run.add(receiver)
            turn.is_open = turn.has_begun = True
            try:
                with run.applied():
                    await self._work(run, receiver)
            except BaseException as error:
                await asyncio.shield(background().run(run.close(error)))
                raise


def pause_error() -> InvalidInput:
    return InvalidInput(
        "The framework paused the run for a confirmation of its own, which a team cannot resume."
        " Use SignedHandoffs with your own runner, or have the policy ask for that approval."
    )


def _final(holder: Holder, answer: Any) -> Any:
    """Return the answer of the agent that the holder has transferred to, or else its own."""
    final = holder.final[0] if holder.final else answer
    if isinstance(final, Refused):
        raise final
    return final
