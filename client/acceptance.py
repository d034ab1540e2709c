"""Checking a claimed handoff before accepting it, and sending it back with a typed reason."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..core.authority.refusals import Code, Refused
from ..core.base.errors import NotVerified
from ..core.evidence.bundle_check import Verified
from ..core.protocol.events import Cause
from ..core.state.lifecycle import State
from ._transport.remote import Remote, content_of
from ._transport.signer import now
from .errors import Unfinished
from .expectations import Expectations, objection


@asynccontextmanager
async def accepting(remote: Remote, expected: Expectations) -> AsyncIterator[tuple[Verified, Any]]:
    """Gives the verified record and the context. The block sends the commands that accept."""
    status = remote.status
    # For anyone else there is no context to check, and the service will refuse the accept.
    chooses = status.receiver == remote.signer.name and status.claim is not None
    try:
        if chooses:
            verified, record = await remote.check_with_attachments()
            context = content_of(record.attachments.context, status.packet.context, "context")
        else:
            verified, context = await remote.check(), None
    except NotVerified as error:
        with suppress(Refused):
            await _reject(remote, "incomplete", f"its record does not verify: {error}")
        raise
    undecided = chooses and status.state in (State.CLAIMED, State.ACCEPTED)
    if undecided and (found := objection(status.packet, context, expected, now())):
        await _reject(remote, *found)
        raise Unfinished(remote.status)
    try:
        yield verified, context
    except Refused as no:
        if no.code != Code.STALE_FACT:
            raise
        await remote.refresh()  # its accept may have applied, and only its start been refused
        await _reject(remote, "stale", no.refusal.detail)
        raise Unfinished(remote.status) from None


async def _reject(remote: Remote, cause: Cause, reason: str) -> None:
    await remote.step("reject", cause=cause, reason=reason[:1000])
