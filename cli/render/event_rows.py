"""Format a bundle's events as table rows, CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.base.errors import NotVerified
from ...core.base.money import ExactMoney, Money
from ...core.base.text import visible
from ...core.base.times import to_iso
from ...core.evidence.bundle_check import CheckedBundle
from ...core.protocol.events import Created, Event, Metered, Reported, Revised
from ...core.state.action import ActionRecord
from ...core.state.handoff import Handoff

_BOOLEAN_OR_DATE = re.compile(r"(?i)true|false|[a-z]+[ ./-]*[\d ,./-]+")
_FREE_TEXT = ("work", "actor", "capability", "text")
# Where a spreadsheet that splits at semicolons would find a formula.
_FORMULA_WITHIN = re.compile(r'(?<=;)(?=[\s"]*[=+@-])')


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


def as_json_lines(checked: CheckedBundle) -> str:
    return "".join(
        json.dumps({"entry": entry, "hash": event.hash, **event.plain()}) + "\n"
        for entry, event in _numbered(checked)
    )


def as_csv(checked: CheckedBundle) -> str:
    """Return CSV with a byte order mark, which spreadsheets need in order to detect UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(Row._fields)
    for row in rows_of(checked):
        escaped = {key: _escape_cell(getattr(row, key)) for key in _FREE_TEXT}
        writer.writerow((row._asdict() | escaped).values())
    return "\ufeff" + text.getvalue()


def _escape_cell(text: str) -> str:
    """Add an apostrophe where a spreadsheet would read a formula, number, date or boolean."""
    text = _FORMULA_WITHIN.sub("'", visible(text))
    is_words = text[:1].isalpha() and not _BOOLEAN_OR_DATE.fullmatch(text)
    return text if is_words or not text else f"'{text}"


def _numbered(checked: CheckedBundle) -> Iterator[tuple[int, Event]]:
    inclusions = checked.bundle.log.inclusions if checked.bundle.log else ()
    if not inclusions:
        raise NotVerified("the service sent no proofs from its log")
    return zip((each.index + 1 for each in inclusions), checked.bundle.events, strict=True)
