"""A run of the framework, and which agent works under which handoff in it.

A turn has one top-level run. Each tool call has another, for any agent that the tool starts.
"""

import asyncio
import hmac
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ...client import Guard, NeedsRework
from ...client.client import session_of
from ...core.authority.refusals import Code, refuse
from ...core.views.replies import Salts
from .batches import Batch
from .config.file import Route, normalize_name
from .errors import NotDone, Paused, outside_a_turn
from .history import Call, Entry, has_spoken, last_message
from .holders import Holder
from .observing import report
from .receivers import BaseReceiver, Receiver
from .sending import Proposal, exists, hand_off
from .tools import ToolCheck, set_to

if TYPE_CHECKING:
    from .turns import Turn

_CURRENT: ContextVar["Run | None"] = ContextVar("run", default=None)


def current_run() -> "Run | None":
    run = _CURRENT.get()
    return run if run and run.turn.is_open else None


def required_run() -> "Run":
    if run := current_run():
        return run
    raise outside_a_turn()


def note_failure(agent: str | None, error: BaseException) -> None:
    """Note the error that has ended an agent's run, or with None the app's whole graph.

    The app may catch it within its turn, which must not then complete the handoff.
    """
    run = current_run()
    if run and run.receivers and (agent is None or run.turn.file.name_of(agent)):
        is_pause = isinstance(error, (Paused, *run.turn.interruptions))
        if isinstance(error, Exception) and not is_pause:
            run.receivers[-1].failure = error


class Run:
    """Except for `applied`, use it only on the background loop."""

    def __init__(
        self,
        turn: "Turn",
        owner: Holder,
        call: Call | None = None,
        batch: Batch | None = None,
        parent: "Run | None" = None,
    ) -> None:
        self.turn, self.owner, self.call, self.batch, self.parent = turn, owner, call, batch, parent
        self.agent: str | None = None
        """The agent that the call runs, if its tool does nothing else."""
        self.receivers: list[BaseReceiver] = []
        """Those that it has handed work to, the most recently active last."""
        self.batches: list[Batch] = []
        self.is_paused = False
        self.error: Exception | None = None
        """An error that stopped it, which the framework may have turned into text."""
        self.guard: Guard | None = None
        self.lock = asyncio.Lock()

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(set_to(_CURRENT, self))
            if self.guard:
                stack.enter_context(self.guard.applied())
                stack.enter_context(self.check(self.owner, self.guard).applied())
            yield

    def require_open(self) -> None:
        """Stop a task of the framework's that has outlived its turn, as when a stream is left."""
        if not self.turn.is_open:
            raise outside_a_turn()

    @property
    def is_applied(self) -> bool:
        return _CURRENT.get() is self

    def check(self, holder: Holder, guard: Guard) -> ToolCheck:
        turn, call = self.turn, self.call
        exempt = call.tool if call and (call.to or self.agent) else None
        is_strict = isinstance(holder, BaseReceiver)
        return ToolCheck(guard, turn.file.tools, turn.inventory, is_strict, exempt)

    @property
    def active(self) -> Holder:
        """The holder of an agent that has no handoff of its own."""
        working = (it for it in reversed(self.receivers) if it.has_the_work)
        last = next((it for it in working if not (it.is_over or it.hands_back)), None)
        return last if last and not last.answer else self.owner

    def pause(self, paused: Paused) -> None:
        self.is_paused, self.turn.paused = True, paused

    def add(self, receiver: BaseReceiver) -> None:
        """Make it the most recently active, and add the open transfers below it."""
        self.receivers = [*(it for it in self.receivers if it is not receiver), receiver]
        if not receiver.history:
            self.add_transfers(receiver)

    def add_transfers(self, sender: Holder) -> None:
        for each in sender.sent:
            if self.turn.is_transfer(each) and not each.is_over and each not in self.receivers:
                self.add(each)

    def find(self, agent: str, entries: Sequence[Entry]) -> Holder | None:
        """Return the agent's holder, or None if it needs a new handoff."""
        name = self.turn.file.name_of(agent)
        for each in reversed(self.receivers):
            is_due = not each.is_over or (each.is_expected and each.result)
            if each.name == name and is_due and each.continues_in(entries):
                return each
        if name == self.owner.name:
            return self.owner
        if name is None:
            return None if self._stands_for(agent) else self.active
        return None if self.needs_handoff(agent) else self.active

    async def enter(self, agent: str, entries: Sequence[Entry]) -> Holder:
        """Return the agent's holder. Create its handoff if no transfer in this run has."""
        if holder := self.find(agent, entries):
            return holder
        if not (found := self._route_to(self._stands_for(agent) or agent)):
            await report(self.active, "handoff", self.turn.file.no_route(self.active.name, agent))
            return self.active
        (sender, route), message = found, last_message(entries)
        if self.call and self.batch:
            origin = f"{self.call.id} {'' if self.agent or not message else message.text}"
            note = message or Entry("user")
            proposal = Proposal(sender, route, "delegation", origin, sender.history, note)
            receiver = await hand_off(proposal, may_exist=self.batch.is_resumed)
        else:
            receiver = await self._transfer_by_the_app(sender, route, entries)
        receiver.input = message.text if message else None
        self.add(receiver)
        try:
            await receiver.wait_until_ready()
        except Paused as paused:
            self._decided(paused)
            raise
        self._decided(None)
        if self.batch:
            await self.batch.wait_for_delegations()
        return receiver

    def needs_handoff(self, agent: str) -> bool:
        """Return whether the agent may not work under its caller's authority."""
        name = self.turn.file.name_of(agent)
        return name not in (None, self.owner.name) and bool(self._route_to(agent) or not self.call)

    def require_handoff(self, agent: str, entries: Sequence[Entry]) -> None:
        """Refuse a tool call of a receiver whose model request passed no hook."""
        is_resumed = self.batch and self.batch.is_resumed
        if self.find(agent, entries) is None and not (is_resumed or self.turn.observes):
            detail = f"{agent} works only under a handoff, and has none that is open"
            raise refuse(Code.NOT_LIVE, detail, "Stop this work.")

    async def close(self, error: BaseException | None, result: tuple[Any] | None = None) -> None:
        """Complete, pause or fail each handoff that ran. `result` is what the tool returned."""
        self._decided(error if isinstance(error, Paused) else None)
        error = self.error or error
        is_paused = self.is_paused or isinstance(error, (Paused, *self.turn.interruptions))
        failure = error if isinstance(error, Exception) and not is_paused else None
        last = self.batches[-1] if self.batches else None
        # A run can also end on a tool's result. After a restart, only an answer shows that it has.
        is_settled = bool(last and not (last.open or last.is_resumed or error))
        self.is_paused = is_paused or bool(last and last.open and not error)
        problems: list[Exception] = []
        for each in sorted(self.receivers, key=lambda it: -len(list(it.senders))):
            if is_settled and result and not each.answer:
                each.answer = result
            has_finished = bool(each.answer or each.hands_back or is_settled) and not is_paused
            if passed_on := next((it for it in each.sent[::-1] if it in self.receivers), None):
                # Its transfer's result is its own. That is missing if the transfer is still open.
                each.answer = each.answer or passed_on.result
                has_finished |= passed_on.is_over and not is_paused
                each.failure = each.failure or passed_on.failure
            caught = None if error or is_paused else each.failure
            try:
                await self._leave(each, failure or caught, has_finished)
            except Exception as problem:
                problems.append(problem)
        # The user has a transfer's answer already, so it does not matter that it has ended since.
        problems = [it for it in problems if self.call or not isinstance(it, NotDone)]
        if self.error or (problems and not error):
            raise self.error or problems[0]

    async def _leave(self, each: BaseReceiver, error: Exception | None, has_finished: bool) -> None:
        if has_finished or error:  # what it asked for and never used
            for unused in (it for it in each.sent if it not in self.receivers):
                await unused.end()
        try:
            await each.leave(error, has_finished)
        except NeedsRework:
            if not (self.call and isinstance(each, Receiver)):
                raise
            raise await each.give_up("its result was not accepted") from None
        is_returned = self.call and each.sender and has_finished and not (error or each.lasts)
        if is_returned and isinstance(each, Receiver):
            await each.wait_until_ready()  # for a verifier
            if each.result is None:
                raise await each.give_up(
                    f"its result was sent back: {each.handoff.status.feedback}"
                )

    async def _transfer_by_the_app(
        self, sender: Holder, route: Route, entries: Sequence[Entry]
    ) -> BaseReceiver:
        """Hand off to an agent that the app's own code, or a graph's edge, has started."""
        shown = entries if sender is self.owner else sender.history
        said = next((it for it in reversed(entries) if it.role in ("user", "assistant")), None)
        call = await self._call_that_asked(sender, route, said) if said else None
        if sender is not self.owner and said and said.role == "user":
            shown = [*shown, said]
        origin = (
            call.id if call else await self._salted(sender, f"{len(entries)} {said and said.text}")
        )
        proposal = Proposal(sender, route, "transfer", origin, shown, call)
        receiver = await hand_off(proposal, may_exist=True, once=call is not None)
        if not route.until and has_spoken(route.receiver, entries):
            self.turn.warn(
                f"{route.receiver} gets a new handoff, and does not see its earlier turns. To let"
                " it keep a conversation, give its route `until: handed_back`."
            )
        for other in sender.sent:
            if other is not receiver and not other.history and self.turn.is_transfer(other):
                await other.end(entries)
        return receiver

    async def _call_that_asked(self, sender: Holder, route: Route, said: Entry) -> Call | None:
        """Return the call that has asked for this transfer. Refuse to replace an ended handoff."""
        for each in said.calls:
            if self.turn.file.name_of(each.to or "") == route.receiver:
                return each
        if self.turn.observes:
            return None
        if said.calls and has_spoken(route.receiver, [said]):
            # A new handoff would undo a revocation, and would let its actions repeat.
            detail = f"the handoff to {route.receiver} has ended while it was at work"
            raise refuse(Code.NOT_LIVE, detail, "Start again with a new message.")
        for each in reversed(said.calls):  # a tool of the app's may have asked for it
            if await exists(Proposal(sender, route, "transfer", each.id, (), each)):
                return each
        return None

    async def _salted(self, sender: Holder, text: str) -> str:
        """Hide a message in a handoff's key, which is on the record."""
        path = f"/v1/links/{(await sender.guard()).id}/salts"
        salts = await session_of(sender.client).connection.get(Salts, path)
        return hmac.new(salts.signer.encode(), text.encode(errors="replace"), "sha256").hexdigest()

    def _route_to(self, agent: str) -> tuple[Holder, Route] | None:
        for sender in (*(it for it in reversed(self.receivers) if not it.is_over), self.owner):
            if route := self.turn.file.route(sender.name, agent):
                return sender, route
        return None

    def _stands_for(self, agent: str) -> str | None:
        """Return the receiver that `agent` is a part of, if the call runs a group of agents."""
        is_part = self.agent and normalize_name(self.agent) != normalize_name(agent)
        is_routed = self.agent and self.turn.file.route(self.owner.name, self.agent)
        return self.agent if is_part and is_routed and not self.receivers else None

    def _decided(self, paused: Paused | None) -> None:
        if self.batch and self.call:
            self.batch.decided(self.call, paused)
