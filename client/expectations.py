"""A receiver's own checks of a packet whose signatures hold, before it accepts."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from pydantic import JsonValue

from ..core.authority import Authority, compare
from ..core.authority.model import Scope
from ..core.base.lenient import Filled, NeverBlank, OneOrMany
from ..core.base.text import listed, quoted
from ..core.protocol.events import Cause
from ..core.protocol.packet import Packet
from ..core.terms.contract import Reference, Sentences
from ..core.terms.freshness import staleness


class Expectations(Filled):
    """What a receiver says of itself. Whatever is left out is not checked."""

    reasons: Sentences = ()
    """The routing reasons that it handles."""
    authority: Annotated[Scope | None, NeverBlank] = None
    """The most that it needs, with no `expires`."""
    context: Annotated[tuple[str, ...], OneOrMany] = ()
    """The items that it cannot work without."""
    sources: Annotated[tuple[Reference, ...], OneOrMany] = ()
    """It needs a fact from each, and none from them may be missing or disputed."""


def objection(
    packet: Packet, context: JsonValue, expected: Expectations, now: datetime
) -> tuple[Cause, str] | None:
    return next(_objections(packet, context, expected, now), None)


def _objections(
    packet: Packet, context: JsonValue, expected: Expectations, now: datetime
) -> Iterator[tuple[Cause, str]]:
    handled = [each.casefold() for each in expected.reasons]
    if handled and (packet.reason or "").casefold() not in handled:
        yield "misrouted", f"{packet.receiver} handles only {listed(map(quoted, expected.reasons))}"

    if needs := expected.authority:
        # What it needs is no link, so holding all of that takes no depth.
        most = Authority(**needs.fields(), expires=packet.authority.expires).but(
            depth=needs.depth + 1
        )
        for violation in compare(most, packet.authority, "what it needs", packet.receiver):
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
