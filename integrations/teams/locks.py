"""Allow one run at a time in a conversation, across the processes of one machine."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import AsyncFileLock, Timeout

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import canonical, digest
from ...core.base.text import quoted


@asynccontextmanager
async def locked(conversation: str, scope: list[str], wait: float | None) -> AsyncIterator[None]:
    """Hold the conversation's file lock. The operating system releases it if the process dies."""
    name = digest(canonical([*scope, conversation]))[-32:]
    path = Path(tempfile.gettempdir(), f"handoff-conversation-{name}.lock")
    lock = AsyncFileLock(path, run_in_executor=False, thread_local=False)
    try:
        await lock.acquire(timeout=-1 if wait is None else wait)
    except Timeout:
        raise concurrent_run_error(conversation) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file
            os.unlink(path)  # noqa: PTH108 - while held; filelock retries on a removed file
        await lock.release()


def concurrent_run_error(conversation: str) -> Refused:
    return refuse(
        Code.WRONG_STATE,
        f"another run is going on in the conversation {quoted(conversation)}",
        "Resume it for that run's answer.",
    )
