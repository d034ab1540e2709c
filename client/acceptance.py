"""A receiver's checks before it accepts a handoff, and its rejection if one fails."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any

from pydantic import JsonValue

from ..core.authority import Authority, compare
from ..core.authority.refusals import Code, Refused
from ..core.base.errors import NotVerified
from ..core.base.text import listed, quoted
from ..core.evidence.bundle_check import Verified
from ..core.protocol.events import Cause
from ..core.protocol.packet import Packet
from ..core.state.lifecycle import State
from ..core.terms.freshness import staleness
from ._transport.records import content_of
from ._transport.signer import now
from .documents import Expectations
from .errors import Unfinished
from .remote import Remote


@asynccontextmanager
async def accepting(remote: Remote, expected: Expectations) -> AsyncIterator[tuple[Verified, Any]]:
    """Check the handoff, and yield its verified record and context. The block sends `accept`."""
    status = remote.status
    # Only the claimer can read the context. The service refuses anyone else's accept.
    has_claimed = status.receiver == remote.session.signer.name and status.claim is not None
    try:
        if has_claimed:
            verified, record = await remote.check_with_attachments()
            context = content_of(record.attachments.context, status.packet.context, "context")
        else:
            verified, context = await remote.check(), None
    except NotVerified as error:
        with suppress(Refused):
            await _reject(remote, "incomplete", f"its record does not verify: {error}")
        raise
    undecided = has_claimed and status.state in (State.CLAIMED, State.ACCEPTED)
    if undecided and (found := next(objections(status.packet, context, expected, now()), None)):
        await _reject(remote, *found)
        raise Unfinished(remote.status)
    try:
        yield verified, context
    except Refused as error:
        if error.code != Code.STALE_FACT:
            raise
        await remote.refresh()  # the accept may have applied, with only the start refused
        await _reject(remote, "stale", error.refusal.detail)
        raise Unfinished(remote.status) from None


async def _reject(remote: Remote, cause: Cause, reason: str) -> None:
    await remote.step("reject", cause=cause, reason=reason[:1000])


def objections(
    packet: Packet, context: JsonValue, expected: Expectations, now: datetime
) -> Iterator[tuple[Cause, str]]:
    """Yield the cause and reason of each ground for rejecting the packet."""
    handled = [each.casefold() for each in expected.reasons]
    if handled and (packet.reason or "").casefold() not in handled:
        yield "misrouted", f"{packet.receiver} handles only {listed(map(quoted, expected.reasons))}"

    if needs := expected.authority:
        # The expectation is not a link in the chain, so it must not use up a level of depth.
        ceiling = Authority(**needs.fields(), expires=packet.authority.expires)
        ceiling = ceiling.replace(depth=needs.depth + 1)
        for violation in compare(ceiling, packet.authority, "what it needs", packet.receiver):
            yield "over_privileged", violation.message

    for fact in packet.facts:
        if fact.lacks_provenance:
            yield "incomplete", f"the fact {quoted(fact.claim)} names no source"

    if why := staleness(packet.facts, {}, now, now):  # only the service knows sources' revisions
        yield "stale", why

    for item in expected.context:
        if not isinstance(context, dict) or context.get(item) is None:
            yield "insufficient_information", f"the context has no {quoted(item)}"
    for source in expected.sources:
        statuses = {fact.status for fact in packet.facts if fact.source == source} or {"missing"}
        if doubt := statuses & {"missing", "disputed"}:
            yield "insufficient_information", f"what it needs from {quoted(source)} is {min(doubt)}"
