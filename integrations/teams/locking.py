"""Allow one turn at a time in a conversation."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import AsyncFileLock, Timeout

from ...client import Handoff, State
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import canonical, digest
from ...core.base.text import quoted
from .errors import ConcurrentRun


@asynccontextmanager
async def locked(conversation: str, scope: list[str], wait: float | None) -> AsyncIterator[None]:
    """Hold the conversation's file lock. The operating system releases it if the process dies."""
    name = digest(canonical([*scope, conversation]))[-32:]
    path = Path(tempfile.gettempdir(), f"handoff-conversation-{name}.lock")
    lock = AsyncFileLock(path, run_in_executor=False, thread_local=False)
    try:
        await lock.acquire(timeout=-1 if wait is None else wait)
    except Timeout:
        raise _concurrent_run(conversation) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file
            os.unlink(path)  # noqa: PTH108 - while held; filelock retries on a removed file
        await lock.release()


async def verify_exclusively(handoff: Handoff) -> None:
    """Verify a result, or raise if another run did. Machines share no lock, so this picks one."""
    if handoff.state is State.COMPLETED:
        try:
            await handoff.verify()
            return
        except Refused:
            await handoff.refresh()
            if not handoff.status.is_final:
                raise
    if handoff.state is State.VERIFIED:
        raise _concurrent_run(handoff.packet.work)


def _concurrent_run(conversation: str) -> ConcurrentRun:
    detail = f"another run is going on in the conversation {quoted(conversation)}"
    return ConcurrentRun(
        refuse(Code.WRONG_STATE, detail, "Resume it for that run's answer.").refusal
    )
