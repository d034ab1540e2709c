"""Allow one run at a time in a conversation, and resume one that another run has worked on."""

import os
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock, Timeout

from ...client import Client, Handoff, State
from ...client.client import sign_only_client
from ...client.errors import Unsent
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.encoding import canonical, digest
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.protocol.commands import Create
from .conversations import Turn, ends_with_tool_result, last_reply, open_transfers
from .file import Route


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


def final_answer(turns: Sequence[Turn], message: str | None, conversation: str) -> str | None:
    """Return the answer if the run to resume has already ended, and None if there is work to do."""
    if message is not None and open_transfers(turns):
        raise InvalidInput(f"{quoted(conversation)} waits for a handoff. Resume it first.")
    if message is not None or open_transfers(turns) or ends_with_tool_result(turns):
        return None
    if (reply := last_reply(turns)) is None:
        raise InvalidInput(f"No run is paused in the conversation {quoted(conversation)}.")
    return reply


async def verify_exclusively(handoff: Handoff, conversation: str) -> None:
    """Verify a result, or raise if another run did. Machines share no lock, so this picks one."""
    if handoff.state is State.COMPLETED:
        await handoff.returned()  # checks its signatures
        try:
            await handoff.verify()
            return
        except Refused:
            await handoff.refresh()
            if not handoff.status.is_final:
                raise
    if handoff.state is State.VERIFIED:
        raise concurrent_run_error(conversation)


async def find_refiltered_handoff(
    client: Client, route: Route, terms: Mapping[str, Any]
) -> Handoff | None:
    """Find the handoff of a run that paused before an upgrade: the same terms, another context."""
    try:
        return await sign_only_client(client).delegate(**terms)
    except Unsent as unsent:
        create = unsent.batch.first
    assert isinstance(create, Create)
    handoff = await client.get(create.handoff)
    new, signed = create.packet, handoff.packet
    # The signed times came from the sender's clock, and the new ones from the service's.
    drift = max(abs(new.due - signed.due), abs(new.authority.expires - signed.authority.expires))
    same = drift <= limits.CLOCK_SKEW and signed == new.replace(
        authority=new.authority.replace(expires=signed.authority.expires),
        deadline=signed.deadline,
        context=signed.context,
        filtering=signed.filtering,
    )
    return handoff if same and set(await handoff.context() or ()) <= set(route.share) else None
