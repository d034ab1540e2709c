"""The loop that runs a team: a model asks for a handoff, and gets its outcome.

The loop stores nothing. The framework stores the open tool call, which determines the handoff's id,
and the service has the rest. So any process can resume a run that another has stopped.
"""

import asyncio
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ...client import Client, Guard, Handoff, NeedsRework, State, Task, Unfinished, Unreachable
from ...client._local.files import AnyPath
from ...client._transport.signer import new_idempotency_key
from ...client.client import session_of
from ...client.guard.proxying import set_approval_timeout
from ...client.values import content_json
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import canonical, digest
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import valid_label
from ...core.base.text import listed, nearest, quoted
from ...core.redaction.reasoning import without_tagged_reasoning
from ...core.state.lifecycle import SENT_BACK
from ...core.terms.contract import Trace
from ...core.views.replies import Status
from .conversations import (
    REQUEST,
    ToolCall,
    Turn,
    build_context,
    ends_with_tool_result,
    file_placeholders,
    open_transfers,
    parse_if_json,
)
from .file import Route, TeamFile, normalize_name
from .inventory import FoundTool, Inventory
from .resuming import (
    concurrent_run_error,
    final_answer,
    find_refiltered_handoff,
    locked,
    verify_exclusively,
)
from .tools import ToolCheck

A = TypeVar("A")

MAX_HANDOFFS = 8  # per request, so that a model that is refused cannot retry for ever
_ONE_AT_A_TIME = "Not handed off: work has one owner, and the call before this one came first."
_log = logging.getLogger(__name__)


class Paused(HandoffError):
    """Raised when a run has to wait for a handoff. `resume` continues it, in any process."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"The run is paused at {self.status.id}. {self.status.outlook}"


class Conversation(Protocol):
    """One agent's conversation, in its framework's store. A run stops at a call to hand off."""

    async def turns(self) -> Sequence[Turn]: ...

    async def say(self, message: str) -> Any:
        """Run the agent on the user's message, and return its answer."""

    async def answer(self, results: Mapping[str, str]) -> Any:
        """Give the open calls, if any, their results by id, and continue the run."""

    async def conclude(self, results: Mapping[str, str], reply: str) -> None:
        """Give the open calls their results, and record `reply` in place of the model's."""


@dataclass(frozen=True)
class _Run:
    """The state of one agent's work on one request."""

    name: str
    sender: Client | Task
    guard: Guard
    conversation: Conversation
    id: str
    wait: float | None = None
    terms: Mapping[str, Any] = field(default_factory=dict)
    """The terms that all its handoffs share."""
    earlier: list[Handoff] = field(default_factory=list)
    """The handoffs of earlier attempts at its task that may have had an effect, oldest first."""


class BaseTeam(ABC, Generic[A]):
    """The base class of each framework's `Team`, which runs agents and their signed handoffs."""

    def __init__(
        self,
        agents: Mapping[str, A],
        file: AnyPath | Mapping[str, Any],
        connect: Callable[[str], Client],
        describe: Callable[[Any], Iterable[FoundTool]],
        store: Sequence[str] = (),
    ) -> None:
        """Check the agents against the team file.

        `describe` lists the tools in an object. Conversation ids are unique within `store`.
        """
        self._store = store
        self._file, self._connect = TeamFile.read(file), connect
        names = {normalize_name(name): name for name in self._file.names}
        first = next(iter(agents), "")
        if normalize_name(first) not in names:
            known = listed(sorted(self._file.names), "and")
            raise InvalidInput(f"The team's file has {known}, but not the agent {quoted(first)}.")
        self._first = names[normalize_name(first)]
        by_name = {normalize_name(name): agent for name, agent in agents.items()}
        self._agents = {names[name]: agent for name, agent in by_name.items() if name in names}
        for route in self._file.handoffs:
            is_local = route.sender in self._agents and not route.remote
            if is_local and route.receiver not in self._agents:
                raise InvalidInput(
                    f"The team has no agent {route.receiver}. Add it, or if it runs elsewhere, give"
                    " its handoff `remote: true`."
                )
        is_whole = self._file.names <= self._agents.keys()
        self._inventory = Inventory(agents.values(), describe, self._file.tools, is_whole)

    @abstractmethod
    async def _open(self, name: str, agent: A, stored: str | None) -> Conversation:
        """Open the conversation with the id `stored`, or else a new one in memory."""

    async def run(
        self,
        message: str,
        *,
        conversation: str | None = None,
        wait: float | None = None,
        under: str | None = None,
        trace: str | None = None,
    ) -> Any:
        """Give the first agent the user's message, and return the team's answer.

        `conversation` is the id in the framework's store, and the handoffs' work id. Raises
        `Paused` after `wait` seconds of waiting for someone else. `under` selects the first agent's
        grant, if it has several. `trace` is a W3C traceparent, by default the current span's.
        """
        if wait is not None and conversation is None:
            raise InvalidInput("A run that may pause needs a `conversation` to be resumed by.")
        conversation = conversation or f"c_{new_idempotency_key()}"
        return await self._run_first_agent(message, conversation, wait, under, trace)

    async def resume(
        self,
        conversation: str,
        *,
        wait: float | None = None,
        under: str | None = None,
        trace: str | None = None,
    ) -> Any:
        """Continue a run that paused at a handoff. If the run has ended, return its answer.

        If another run is active in the conversation, wait up to `wait` seconds for it to finish.
        """
        return await self._run_first_agent(None, conversation, wait, under, trace)

    async def serve(self, name: str | None = None, *, at_once: int = 8) -> None:
        """Take each handoff offered to the agent `name`, by default the first, until cancelled."""
        name, free = name or self._first, asyncio.Semaphore(at_once)
        if name not in self._agents:
            known = listed(self._agents, "and")
            raise InvalidInput(f"The team has {known}, but no {quoted(name)}.")

        async def take(offer: Handoff) -> None:
            try:
                await self._receive(client, offer)
            except Exception as error:
                _log.warning("%s did not finish %s: %r", name, offer.id, error)
            finally:
                free.release()

        async with self._connect(name) as client, asyncio.TaskGroup() as group:
            async for offer in client.offers():
                await free.acquire()
                group.create_task(take(offer))

    async def _run_first_agent(
        self,
        message: str | None,
        id_: str,
        wait: float | None,
        under: str | None,
        trace: str | None,
    ) -> Any:
        name = self._first
        try:
            valid_label(id_)
        except InvalidInput as error:
            raise InvalidInput(f"conversation: {error}") from None
        async with self._connect(name) as client:
            scope = [session_of(client).connection.url, name, *self._store]
            async with locked(id_, scope, wait if message is None else 0):
                conversation = await self._open(name, self._agents[name], id_)
                if (reply := final_answer(await conversation.turns(), message, id_)) is not None:
                    return reply
                async with client.guard(under) as guard:
                    if wait is not None:
                        set_approval_timeout(guard, wait)
                    shared = {"work": id_, "parent": guard.id, "trace": trace or _trace(guard, id_)}
                    run = _Run(name, client, guard, conversation, id_, wait, shared)
                    try:
                        return await self._run_agent(run, message)
                    except Paused as error:
                        # Raise it after the guard has closed. The guard would treat it as a crash,
                        # and let the next run's repeated calls pass as retries.
                        paused = error
        raise paused

    async def _receive(self, client: Client, offer: Handoff) -> None:
        name, again = client.name, offer.status.has_run
        async with offer.take() as task:
            earlier = await _earlier_handoffs(client, task) if again else []
            # The receiver starts from the brief alone, so it cannot reload what was withheld.
            conversation = await self._open(name, self._agents[name], None)
            run = _Run(name, task, task, conversation, new_idempotency_key(), earlier=earlier)
            message = task.brief()
            while True:
                output = content_json(await self._run_agent(run, message), "output")
                if isinstance(output, str) and isinstance(parse_if_json(output), str):
                    output = without_tagged_reasoning(output)
                output = parse_if_json(output) if task.packet.output_schema else output
                try:
                    return await task.complete(output)
                except NeedsRework as rework:  # the service limits the number of reworks
                    message = f"{rework} Answer again."

    async def _run_agent(self, run: _Run, message: str | None) -> Any:
        conversation = run.conversation
        others = {normalize_name(it.receiver) for it in self._file.handoffs}
        others.discard(normalize_name(run.name))
        with ToolCheck(run.guard, self._file.tools, self._inventory, others).applied():
            reply = None if message is None else await conversation.say(message)
            if message is None and ends_with_tool_result(await conversation.turns()):
                reply = await conversation.answer({})
            for left in range(MAX_HANDOFFS, -1, -1):
                turns = await conversation.turns()
                if not (asked := open_transfers(turns)):
                    return reply
                results = {call.id: _ONE_AT_A_TIME for call in asked}
                if not left:
                    break
                results[asked[0].id], final = await self._hand_off(run, turns, asked[0])
                if len(open_transfers(await conversation.turns())) != len(asked):
                    raise concurrent_run_error(run.id)  # a run on another machine answered first
                if final:
                    await conversation.conclude(results, _as_text(*final))
                    return final[0]
                reply = await conversation.answer(results)
            detail = f"{run.name} asked for more than {MAX_HANDOFFS} handoffs for one request"
            refusal = refuse(Code.NOT_ALLOWED, detail, "Ask for less at a time.")
            await conversation.conclude(dict.fromkeys(results, str(refusal)), str(refusal))
            raise refusal

    async def _hand_off(
        self, run: _Run, turns: Sequence[Turn], call: ToolCall
    ) -> tuple[str, tuple[Any] | None]:
        """Return the call's result and, if the receiver has taken over, the team's answer."""
        try:
            route = self._file.route(run.name, call.to or "")
            handoff = _pop_earlier(run, route) or await _delegate(run, route, turns, call)
        except (Refused, InvalidInput) as error:
            if isinstance(error, Refused) and error.code == Code.KEY_REUSED:
                raise InvalidInput("The team's file has changed since this run paused.") from error
            return str(error), None
        try:
            output = await self._await_result(run, route, handoff)
        except Unfinished as ending:
            if handoff.state in SENT_BACK:  # the terms are the file's, so no model can revise them
                await handoff.cancel(str(handoff.status.last)[:1000])
            part = " It may have done part of the work." * handoff.status.has_run
            return f"Not done by {route.receiver}: {ending.status.last}.{part}", None
        if route.mode == "delegation":
            return _as_text(output), None
        return f"{handoff.status.receiver} took over, and has answered.", (output,)

    async def _await_result(self, run: _Run, route: Route, handoff: Handoff) -> Any:
        our_turn = [State.VERIFIED, *SENT_BACK]
        our_turn += [] if route.verifier else [State.COMPLETED]
        our_turn += [] if route.remote else [State.OFFERED]
        was_open = handoff.state is not State.VERIFIED
        while True:
            if handoff.state is State.CREATED and run.wait is None:
                _log.warning("%s Run: handoff approve %s", handoff.status.outlook, handoff.id)
            try:
                if handoff.state not in our_turn:
                    await handoff.wait(*our_turn, timeout=run.wait)
            except TimeoutError:
                raise Paused(handoff.status) from None
            if was_open and not route.verifier and not isinstance(run.sender, Task):
                await verify_exclusively(handoff, run.id)
            if handoff.state is not State.OFFERED:
                return (await handoff.result()).output
            await self._run_receiver(route.receiver, handoff)

    async def _run_receiver(self, name: str, handoff: Handoff) -> None:
        """Run the receiver here. The sender reads the outcome from the record, as if remote."""
        offered = handoff.version
        try:
            async with self._connect(name) as client:
                await self._receive(client, await client.get(handoff.id))
        except Exception as error:
            await handoff.refresh()
            if handoff.version == offered or isinstance(error, Unreachable):
                raise  # waiting would change nothing
            _log.warning("%s did not finish %s: %r", name, handoff.id, error)
        await handoff.refresh()


async def _earlier_handoffs(client: Client, task: Task) -> list[Handoff]:
    found = []
    async for each in client.handoffs(sender=client.name, work=task.packet.work):
        if each.packet.parent.id == task.id and (
            each.state is State.VERIFIED
            or await anext(client.actions(under=each.id), None) is not None
            or (await client.tree(each.id)).below
        ):
            found.append(each)
    return found[::-1]


def _pop_earlier(run: _Run, route: Route) -> Handoff | None:
    """Return an earlier attempt's handoff on this route, so that a rerun does not repeat it."""
    found = next((it for it in run.earlier if it.packet.receiver == route.receiver), None)
    if found:
        run.earlier.remove(found)
    return found


async def _delegate(run: _Run, route: Route, turns: Sequence[Turn], call: ToolCall) -> Handoff:
    context = build_context(turns, call) | file_placeholders(turns)
    if isinstance(task := run.sender, Task):
        # A receiver's first message is its brief, which holds its whole context.
        context.pop(REQUEST, None)
        if isinstance(task.context, dict) and REQUEST in task.context:
            context[REQUEST] = task.context[REQUEST]
    for item in set(route.share) - context.keys():
        if guess := nearest(item, context.keys() - set(route.share)):
            _log.warning("The team's file shares %s; is %s meant?", quoted(item), quoted(guess))
    key = digest(canonical([run.id, len(turns), call.id, context.get(REQUEST)]))
    terms = {**route.terms(context), **run.terms, "key": key}
    try:
        return await run.sender.delegate(**terms)
    except Refused as error:
        if error.code != Code.KEY_REUSED or not isinstance(run.sender, Client):
            raise
        if handoff := await find_refiltered_handoff(run.sender, route, terms):
            return handoff
        raise


def _trace(guard: Guard, conversation: str) -> Mapping[str, str] | Trace:
    current: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(current)
    return current or Trace.child_of(None, seed=f"{guard.id} {conversation}")


def _as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
