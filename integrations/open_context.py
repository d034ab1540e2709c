"""Keep an `async with` block open from one request to the next."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class OpenContext(Generic[T]):
    """An open context manager. It has its own task, since the task that enters must also exit."""

    value: T

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        self._entered, self._leave = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._hold(manager))
        self._task.add_done_callback(self._ended)

    @classmethod
    async def enter(cls, manager: AbstractAsyncContextManager[T]) -> Self:
        opened = cls(manager)
        try:
            await opened._entered.wait()
        except asyncio.CancelledError:
            opened._task.cancel()
            raise
        if not hasattr(opened, "value"):
            opened._task.result()  # raises what entering raised
        return opened

    @property
    def is_open(self) -> bool:
        return not (self._task.done() or self._leave.is_set())

    async def leave(self) -> None:
        self._leave.set()
        await asyncio.wait([self._task])

    async def abandon(self) -> None:
        """Exit by cancellation, which a handoff treats as an interruption and not as a failure."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        async with manager as self.value:
            self._entered.set()
            await self._leave.wait()

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()  # the next use of the value reports the failure
        self._entered.set()
