"""Keeping an `async with` block open from one request to the next."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Kept(Generic[T]):
    """The block runs in a task of its own, since it must be left by the task that entered it."""

    value: T

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._entered, self._leave = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold(manager))
        self._task.add_done_callback(self._ended)

    @classmethod
    async def enter(cls, manager: AbstractAsyncContextManager[T]) -> Self:
        kept = cls(manager)
        try:
            await kept._entered.wait()
        except asyncio.CancelledError:
            kept._task.cancel()
            raise
        if not hasattr(kept, "value"):
            kept._task.result()  # raises what entering raised
        return kept

    @property
    def is_open(self) -> bool:
        return not (self._task.done() or self._leave.is_set())

    async def leave(self) -> None:
        self._leave.set()
        await asyncio.wait([self._task])

    async def abandon(self) -> None:
        """Leave by cancellation, which a handoff takes for an interruption and not a failure."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        async with manager as self.value:
            self._entered.set()
            await self._leave.wait()

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # whoever uses the value next is told by that
        self._entered.set()
