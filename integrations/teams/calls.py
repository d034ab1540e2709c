"""One tool call of an agent: it waits for its batch, runs under its holder, and ends its run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...client import HandoffError
from ...client.errors import Pending
from ...client.guard.decorator import binding_of
from .batches import Batch
from .clients import background
from .config.inventory import FoundTool
from .errors import Paused, stops_the_run
from .history import Call, Entry, visible
from .receivers import Receiver
from .requests import filtered
from .runs import Run


@dataclass(frozen=True)
class Answered:
    """The result of a transfer that a `Team` has carried out in the framework's place."""

    text: str


async def run_call(
    run: Run,
    agent: str,
    call: Call,
    tool: FoundTool,
    invoke: Callable[[], Awaitable[Any]],
    entries: Callable[[], Sequence[Entry]] = tuple,
    is_waiting: Callable[[Any], bool] = lambda _: False,
) -> Any:
    """Return what `invoke` returns, or `Answered`. Raises a refusal, or `Paused`.

    `entries` gives the conversation, which is needed only after a restart. `is_waiting` tells from
    a result that the framework has interrupted the call for a reason of its own.
    """
    turn = run.turn
    run.require_open()
    if turn.redirect and turn.redirect.id == call.id:
        return await invoke()
    try:
        inner = await background().run(_begin(run, agent, call, tool, entries))
        try:
            with inner.applied():
                result = await invoke()
                if turn.team and call.to and inner.receivers:
                    result = await turn.team(inner)
        except BaseException as error:
            cause = Paused(error.action) if isinstance(error, Pending) else error
            await asyncio.shield(background().run(_end(run, inner, cause, None)))
            if cause is error:
                raise
            raise cause from None
        inner.is_paused |= is_waiting(result)
        await asyncio.shield(background().run(_end(run, inner, None, (result,))))
        return result
    except Paused as paused:
        run.pause(paused)
        raise
    except HandoffError as error:
        if stops_the_run(error):  # the framework may wrap it, or turn it into text
            run.error = error
        raise


async def batch_of(
    run: Run, agent: str, call: Call, entries: Callable[[], Sequence[Entry]]
) -> Batch:
    async with run.lock:
        known = (it for it in reversed(run.batches) if it.agent == agent and call.id in it.calls)
        return next(known, None) or await _resumed_batch(run, agent, call, entries())


async def _resumed_batch(run: Run, agent: str, call: Call, entries: Sequence[Entry]) -> Batch:
    """Rebuild the batch of a call that a model asked for before this turn."""
    ids = [[each.id for each in entry.calls] for entry in entries]
    at = max((n for n, each in enumerate(ids) if call.id in each), default=None)
    response = Entry("assistant", calls=(call,)) if at is None else entries[at]
    before = entries[:at]
    run.require_handoff(agent, entries)
    holder = await run.enter(agent, entries)
    if isinstance(holder, Receiver) and holder in run.receivers:
        holder.audience.call_ids.update(each.id for each in response.calls)
        permitted = await holder.handoff.messages() if holder.handoff.status.messages else ()
        holder.history = visible(before, holder.audience, permitted, filtered) or [Entry("system")]
    elif not run.call and run.turn.file.name_of(agent) == holder.name:
        holder.history = list(before)
    run.turn.has_begun = True
    run.batches.append(batch := Batch(holder, agent, response, is_resumed=True))
    return batch


async def _begin(
    run: Run, agent: str, call: Call, tool: FoundTool, entries: Callable[[], Sequence[Entry]]
) -> Run:
    batch = await batch_of(run, agent, call, entries)
    holder, asked = batch.holder, batch.calls[call.id]
    if call.to and call.to != asked.to:  # a tool of the app's has asked for a transfer
        await batch.request_transfer(replace(asked, to=call.to))
    binding = run.turn.file.tools.get(call.tool) or binding_of(tool.function)
    try:
        await batch.admit(call, is_read_only=bool(binding and binding.read_only))
    except Exception as error:
        batch.decided(call)
        batch.open -= set() if isinstance(error, Paused) else {call.id}
        raise
    inner = Run(run.turn, holder, call, batch, run)
    inner.agent, inner.guard = tool.agent, await holder.guard()
    if call.to and (receiver := batch.receiver):
        receiver.is_expected = True
        if run.turn.runs_inside(receiver):
            inner.add(receiver)
    return inner


async def _end(
    run: Run, inner: Run, error: BaseException | None, result: tuple[Any] | None
) -> None:
    batch, call = inner.batch, inner.call
    assert batch
    assert call
    try:
        await inner.close(error, result)
    finally:
        run.is_paused |= inner.is_paused
        batch.open -= set() if inner.is_paused else {call.id}
    if call.to and batch.receiver and not (inner.receivers or error):
        run.add(batch.receiver)
