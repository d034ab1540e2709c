"""Handoffs and authority in words."""

from collections.abc import Iterable
from datetime import datetime

from ..core.authority import Authority, Rule
from ..core.bundle_check import TAKEN_ON_TRUST, Verified
from ..core.events import Completed, Created, Event, Moved, Revised
from ..core.handoff import Handoff
from ..core.lifecycle import NEXT_VERB
from ..core.model import digest_of
from ..core.replies import LoggedRefusal
from ..core.text import quoted
from ..core.times import spoken
from .output import columns


def progress(handoff: Handoff) -> list[str]:
    """Where a handoff stands, and the command that moves it on."""
    lines = [f"{handoff.id} is {handoff.state} (version {handoff.version}). {handoff.outlook}"]
    if not handoff.is_final:
        verb = NEXT_VERB[handoff.state]
        file = " FILE" if verb in ("revise", "complete") else ""
        who = f" --as {handoff.awaited}" if handoff.awaited else ""
        lines.append(f"Next: handoff {verb} {handoff.id}{file}{who}")
    return lines


def terms(handoff: Handoff) -> list[tuple[str, str]]:
    """All that a packet says, but for its authority and context."""
    packet = handoff.packet
    return [
        ("goal", quoted(packet.goal, limit=None)),
        ("sender", f"{packet.sender}, for {handoff.principal}, under {packet.parent.id}"),
        ("receiver", packet.receiver),
        ("deadline", spoken(packet.due)),
        ("verifier", f"{packet.verifier or packet.sender}, within {_span(packet.verify_within)}"),
        ("work", packet.work),
        ("digest", digest_of(packet)),
    ]


def facets(authority: Authority) -> dict[str, list[str]]:
    counters = [f"{count} {name}" for name, count in authority.counters.items()]
    return {
        "allow": [line for rule in authority.allow for line in _rule(rule)] or ["nothing"],
        "deny": list(authority.deny),
        "budget": [str(authority.money or "no money"), *counters],
        "expires": [spoken(authority.expires)],
        "depth": [str(authority.depth)],
    }


def authority_rows(authority: Authority) -> list[tuple[str, str]]:
    return [
        ("" if number else facet, line)
        for facet, lines in facets(authority).items()
        for number, line in enumerate(lines)
    ]


def timeline(events: Iterable[Event], refusals: Iterable[LoggedRefusal]) -> list[str]:
    rows: list[tuple[datetime, str, str, str, str]] = [
        (event.at, f"v{event.version}", event.fact.type, event.actor or "(service)", _about(event))
        for event in events
    ]
    for each in refusals:
        if refusal := each.outcome.refusal:
            signer = each.signer if each.authentic else f"(not {each.signer})"
            rows.append((each.at, "", "refused", signer, f"{each.outcome.verb}: {refusal.code}"))
    rows.sort(key=lambda row: row[0])
    return columns([(spoken(at), *rest) for at, *rest in rows], indent="  ")


def proof(verified: Verified) -> list[str]:
    handoff, packet = verified.handoff, verified.handoff.packet
    ending = "with its receipt" if verified.receipt else f"in the state {handoff.state}, no receipt"
    rows = [
        ("goal", quoted(packet.goal, limit=200)),
        ("parties", f"{packet.sender} to {packet.receiver}, for {handoff.principal}"),
        ("approved by", ", ".join(each.approver for each in handoff.approvals) or "nobody"),
    ]
    return [
        f"Verified: the record of {handoff.id}, {ending}.",
        *columns(rows, indent="  "),
        *(f"  {number}. {check}" for number, check in enumerate(verified.checks, start=1)),
        "Taken on trust:",
        *(f"  - {each}" for each in TAKEN_ON_TRUST),
    ]


def _rule(rule: Rule) -> list[str]:
    limits = [
        *(f"on {resource}" for resource in rule.resources),
        *(f"data {data}" for data in rule.data),
        *(f"to {recipient}" for recipient in rule.recipients),
        *(f"with {name} {condition}" for name, condition in rule.arguments.items()),
        *([f"up to {rule.max_amount} each"] if rule.max_amount else []),
    ]
    return [", ".join(rule.capabilities) or "nothing", *(f"  {limit}" for limit in limits)]


def _about(event: Event) -> str:
    match event.fact:
        case Created(packet=packet) | Revised(packet=packet):
            return f"to {packet.receiver}, digest {digest_of(packet)[:19]}…"
        case Completed(output=output, evidence=evidence):
            return f"output {output[:19]}…, evidence: {len(evidence)}"
        case Moved(reason=str(reason)):
            return quoted(reason, limit=None)
    return ""


def _span(seconds: int) -> str:
    size, unit = next(each for each in ((3600, "h"), (60, "m"), (1, "s")) if seconds % each[0] == 0)
    return f"{seconds // size}{unit}"
