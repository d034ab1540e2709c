"""Format a bundle's events as table rows, CSV or JSON Lines."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from ...core.base.errors import NotVerified
from ...core.base.money import ExactMoney, Money
from ...core.base.spreadsheets import as_text_cell, csv_lines
from ...core.base.times import to_iso
from ...core.evidence.bundle_check import CheckedBundle
from ...core.protocol.events import Created, Event, Metered, Reported, Revised
from ...core.state.action import ActionRecord
from ...core.state.handoff import Handoff

_FREE_TEXT = ("work", "actor", "capability", "text")


class Row(NamedTuple):
    entry: int
    """The event's position in the audit log."""
    at: str
    work: str
    subject: str
    under: str
    event: str
    actor: str
    capability: str
    amount: str
    text: str
    command: str
    hash: str


def rows_of(checked: CheckedBundle) -> Iterator[Row]:
    for entry, event in _numbered(checked):
        subject = checked.replay.subject(event.subject)
        under = subject.link if isinstance(subject, ActionRecord) else event.under
        handoff = subject if isinstance(subject, Handoff) else checked.replay.handoff(under or "")
        fact, capability = event.fact, ""
        amount: Money | ExactMoney | None = None
        text = getattr(fact, "reason", None) or ""
        if isinstance(fact, Created | Revised):
            authority, text = fact.packet.authority, fact.packet.goal
            capability = " ".join(each for rule in authority.allow for each in rule.capabilities)
            amount = authority.money
        elif isinstance(subject, ActionRecord):
            capability, amount = subject.terms.capability, subject.terms.amount
            text = text or " ".join((*subject.terms.resources, *subject.terms.recipients))
        elif isinstance(fact, Reported):
            text = f"calls: {fact.count}, of which its guard refused {fact.refused}"
        elif isinstance(fact, Metered):
            tokens = f"{fact.input_tokens} input and {fact.output_tokens} output tokens"
            text, amount = f"{fact.model}: {tokens}{', estimated' * fact.estimated}", fact.cost
        yield Row(
            entry=entry,
            at=to_iso(event.at),
            work=handoff.packet.work if handoff else "",
            subject=event.subject,
            under=under or "",
            event=fact.type,
            actor=event.actor or "",
            capability=capability,
            amount=str(amount or ""),
            text=text,
            command=event.command or "",
            hash=event.hash,
        )


def as_json_lines(checked: CheckedBundle) -> Iterator[str]:
    return (
        json.dumps({"entry": entry, "hash": event.hash, **event.plain()}) + "\n"
        for entry, event in _numbered(checked)
    )


def as_csv(checked: CheckedBundle) -> Iterator[str]:
    rows = (
        (row._asdict() | {key: as_text_cell(getattr(row, key)) for key in _FREE_TEXT}).values()
        for row in rows_of(checked)
    )
    return csv_lines(Row._fields, rows)


def _numbered(checked: CheckedBundle) -> Iterator[tuple[int, Event]]:
    inclusions = checked.bundle.log.inclusions if checked.bundle.log else ()
    if not inclusions:
        raise NotVerified("the service sent no proofs from its log")
    return zip((each.index + 1 for each in inclusions), checked.bundle.events, strict=True)
