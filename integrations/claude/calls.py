"""A tool call that another program runs: reserved in one hook, and settled in a later one."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

from ...client import Guard, NothingHappened
from ...client.errors import Pending
from ...client.guard import proxying
from ...client.guard.folders import LOCAL_FOLDERS, Folders
from ...client.guard.guard import state_of
from ...core.authority import ActionScope
from ...core.authority.refusals import Code, Refused, refuse
from ...core.terms.budgets import CALLS
from ...core.tools.bindings import Binding
from ...core.tools.shell import Effect
from .. import git_files
from .tools import READ_ONLY

Outcome = Literal["done", "not_done", "unknown"]


class NoOutcome(Exception):
    """Nothing shows whether the tool had an effect: it was stopped, failed or may be skipped."""


@dataclass(frozen=True)
class _Step:
    binding: Binding
    arguments: Mapping[str, Any]
    resources: list[str]
    folders: Folders | None
    number: int = 0
    """Its place among the call's effects."""

    def resolve(self, *_: object) -> list[str]:
        return self.resources


class OpenCall:
    """One call of a tool, with a guarded call for each of its effects."""

    def __init__(self, guard: Guard, tool: str) -> None:
        self._guard, self._tool = guard, tool
        self._outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._tasks: list[asyncio.Task[None]] = []
        self._unsure: Collection[int] = ()

    async def begin(self, effects: Sequence[Effect], given: Mapping[str, Any]) -> None:
        """Return once all the effects are approved and reserved, or raise with none reserved."""
        steps = [replace(_step(it, given), number=number) for number, it in enumerate(effects)]
        if len(steps) > 1 and not proxying.observes(self._guard):
            await state_of(self._guard).confirm()
            # Approvals go first, so that nothing is held while a person decides. Reads go last,
            # since a read's report cannot be taken back.
            steps.sort(key=lambda it: (not _needs_approval(self._guard, it), it.binding.read_only))
            await self._require_calls_left(len(steps))
        try:
            for step in steps:
                await self._reserve(step)
        except BaseException:
            await self.end("not_done")
            raise

    async def end(self, outcome: Outcome, unsure: Collection[int] = ()) -> None:
        """Settle each effect, unless it is settled. Those at the places `unsure` are unknown."""
        self._set(outcome, unsure)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def abandon(self) -> None:
        """Settle the effects as unknown, from any thread."""
        with suppress(RuntimeError):  # its loop has closed, which cancelled the tasks
            self._outcome.get_loop().call_soon_threadsafe(self._set, "unknown", ())

    def _set(self, outcome: Outcome, unsure: Collection[int]) -> None:
        if not self._outcome.done():
            self._unsure = unsure
            self._outcome.set_result(outcome)

    async def _require_calls_left(self, count: int) -> None:
        """Check the total first, since a reservation that is released still uses its call."""
        if CALLS not in state_of(self._guard).link.authority.counters:
            return
        if (left := (await self._guard.budget())[CALLS].left) < count:
            detail = f"this needs {count} calls, one per command and file, and {left} are left"
            error = refuse(Code.EXCEEDS_BUDGET, detail, "Do less, or ask for a larger budget.")
            proxying.refuse_call(self._guard, ActionScope(capability="shell.run"), error)

    async def _reserve(self, step: _Step) -> None:
        reserved: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._run(step, reserved))
        self._tasks.append(task)
        try:
            await asyncio.shield(reserved)
        except asyncio.CancelledError:
            if not reserved.done():
                task.cancel()
            raise

    async def _run(self, step: _Step, reserved: asyncio.Future[None]) -> None:
        async def tool() -> None:
            reserved.set_result(None)
            outcome = await asyncio.shield(self._outcome)
            if outcome == "unknown" or step.number in self._unsure:
                raise NoOutcome
            if outcome == "not_done":
                raise NothingHappened

        run = partial(proxying.run_bound, self._guard, step.binding, self._tool, step.arguments)
        # The guard may return an earlier call's undelivered result. Claude Code cannot use that.
        while not reserved.done():
            try:
                await run(tool, step.folders, resolve=step.resolve)
            except Pending:
                continue  # a gateway on the same guard limits each wait
            except Exception as error:
                if not reserved.done():
                    reserved.set_exception(error)


def may_read(guard: Guard, path: str | None) -> bool:
    """Return whether the agent may read a file without an approval."""
    try:
        return not _needs_approval(guard, _step(Effect("files.read", path), {}))
    except Refused:
        return False


def _needs_approval(guard: Guard, step: _Step) -> bool:
    """Check a step without spending anything. Raises `Refused`."""
    state, call = state_of(guard), step.binding.call(step.arguments, resolve=step.resolve)
    # As a write, since the guard would report a read as made.
    state.decides_locally(replace(call, read_only=False), step.folders)
    return bool(state.evaluate(call, step.folders).needs)


def _step(effect: Effect, given: Mapping[str, Any]) -> _Step:
    folders = LOCAL_FOLDERS if effect.capability.startswith("files.") else None
    resources = [effect.resource] if effect.resource else []
    if effect.capability == "files.read":
        resources += git_files.trees_read_with(resources)
    return _Step(_binding(effect.capability), given, resources, folders)


@cache
def _binding(capability: str) -> Binding:
    kind = "read_only" if capability in READ_ONLY else "repeatable"
    return Binding.of({"capability": capability, kind: True, "timeout": "1h"})
