"""Whether the facts that a packet depends on are still current."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from ..authority.refusals import Code, refuse
from ..base.model import Frozen
from ..base.text import quoted
from ..base.times import Instant, format_duration, format_time
from .contract import KnownFact


class SourceState(Frozen):
    """What a source last reported."""

    revision: str
    at: Instant


def source_reporter(source: str) -> str:
    """Return who reports a source's changes: the identity `crm` for `crm/acme` or `crm://acme`."""
    return re.split("[/:]", source, maxsplit=1)[0]


def cap_read_times(facts: Iterable[KnownFact], signed_at: datetime) -> list[KnownFact]:
    """Cap each `read_at` at when the service saw the packet, since a sender's clock may be fast."""
    return [
        fact.replace(read_at=signed_at) if fact.read_at and fact.read_at > signed_at else fact
        for fact in facts
    ]


def staleness(
    facts: Iterable[KnownFact],
    sources: Mapping[str, SourceState],
    signed_at: datetime,
    now: datetime,
) -> str | None:
    for fact in facts:
        reported, about = sources.get(fact.source or ""), f"the fact {quoted(fact.claim)}"
        if fact.max_age and fact.read_at and now > fact.read_at + fact.max_age:
            oldest = format_duration(fact.max_age)
            return f"{about} was read at {format_time(fact.read_at)}, and holds for {oldest}"
        if reported is None:
            continue
        at = f"{quoted(fact.source or '')} is at revision {quoted(reported.revision)}"
        if fact.revision and fact.revision != reported.revision:
            return f"{about} is from revision {quoted(fact.revision)}, and {at}"
        if not fact.revision and reported.at > (fact.read_at or signed_at):
            return f"{about} is older than its source's last change; {at}"
    return None


def require_fresh(
    facts: Iterable[KnownFact],
    sources: Mapping[str, SourceState],
    signed_at: datetime,
    now: datetime,
) -> None:
    if why := staleness(facts, sources, signed_at, now):
        raise refuse(Code.STALE_FACT, why, "The sender must read it again, and revise the packet.")
