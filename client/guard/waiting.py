"""How a call waits for the background loop. The same code serves async and sync tools."""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import Protocol, TypeVar

R = TypeVar("R")


class Wait(Protocol):
    """Waits for a future. Abandoning the wait must leave the future running."""

    def __call__(self, future: Future[R], /) -> Awaitable[R]: ...


async def awaiting(future: Future[R], /) -> R:
    wrapped = asyncio.wrap_future(future)
    # If the caller is cancelled, asyncio would log a later refusal as a forgotten exception.
    wrapped.add_done_callback(lambda it: it.cancelled() or it.exception())
    return await asyncio.shield(wrapped)


async def blocking(future: Future[R], /) -> R:
    return future.result()
