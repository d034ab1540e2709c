"""The events of some links and of their actions, with all that they depend on, of any number."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any

from sqlalchemy import Row, select

from ...core.base.ids import SERVICE
from ...core.crypto.attachments import Attachment
from ...core.crypto.envelope import Envelope
from ...core.evidence.bundle import Entry, dependencies_of
from ...core.evidence.statement import ENDINGS
from ...core.protocol.batch import Submission
from ..db.tables import attachments, events
from ..lookups import Query
from ..read.bundles import (
    WITH_COMMANDS,
    WITHOUT_COMMANDS,
    Recorded,
    cause_of,
    entries_of,
    parse_row,
    policy_for,
    policy_versions,
    within,
)
from .steps import Reading, Work, batches

_UNDER_A_LINK = ("requested", "appointed", "reported", "metered", "guard_closed", "erased")
_BLOCK = 1024  # cursors


class Record:
    """A part of the log's first `size` entries. Call `gather` once, and then read it."""

    def __init__(self, reading: Reading, size: int, with_attachments: bool = False) -> None:
        self._reading, self._with_attachments = reading, with_attachments
        self._logged = events.c.tenant == reading.tenant, within(size)
        self._policies = policy_versions(reading.db, reading.tenant)
        self._cursors: dict[int, int] = defaultdict(int)
        """The events, as a bitmap in blocks."""
        self._needed = {SERVICE}
        self._attachments = reading.scratch.mapping()
        self.count = 0
        self.verified: set[str] = set()
        self.ended: set[str] = set()
        """The links that ended in another way than `verified`."""

    def gather(self, links: Collection[str]) -> Work[None]:
        """Find the events of the links, of their guards' commands, and of what those depend on."""
        for link in links:
            yield from self._add_subject(link, is_own=True)
            yield from self._add_calls(link)
        seen = set(links)
        while wanted := self._needed - seen:
            seen |= wanted
            for subject in wanted:
                yield from self._add_subject(subject, is_own=False)

    def cursors(self) -> Iterator[int]:
        for block in sorted(self._cursors):
            bits = self._cursors[block]
            while bits:
                lowest = bits & -bits
                yield block * _BLOCK + lowest.bit_length() - 1
                bits ^= lowest

    def entries(self) -> Iterator[Entry]:
        for _, group in groupby(self._in_order(), cause_of):
            yield from entries_of(group)

    def attachments(self) -> Iterator[Attachment]:
        """Yield the attachments that the record's commands name, unless they have been erased."""
        query = select(attachments.c.body).filter_by(tenant=self._reading.tenant)
        for digest in sorted(self._attachments):
            subject = self._attachments[digest]
            if body := self._reading.db.scalar(query.filter_by(subject=subject, digest=digest)):
                yield Attachment.model_validate_json(body)

    def _in_order(self) -> Iterator[Recorded]:
        query = WITH_COMMANDS.where(events.c.tenant == self._reading.tenant)
        for batch in batches(self.cursors()):
            rows = self._reading.db.execute(query.where(events.c.cursor.in_(batch))).all()
            yield from map(parse_row, sorted(rows, key=lambda row: row.cursor))

    def _add_subject(self, subject: str, is_own: bool) -> Work[None]:
        query = self._events().where(events.c.subject == subject)
        for page in self._reading.pages(query, events.c.number):
            for each in self._add(page, is_own):
                if is_own and each.event.fact.type == "verified":
                    self.verified.add(subject)
                elif is_own and each.event.fact.type in ENDINGS:
                    self.ended.add(subject)
            yield b""

    def _add_calls(self, link: str) -> Work[None]:
        below = select(*events.c["subject", "type"]).where(*self._logged, events.c.under == link)
        for page in self._reading.pages(below, events.c.position):
            if calls := [row.subject for row in page if row.type in _UNDER_A_LINK]:
                query = self._events().where(events.c.subject.in_(calls))
                self._add(self._reading.db.execute(query).all(), is_own=True)
            yield b""

    def _events(self) -> Query:
        return (WITH_COMMANDS if self._with_attachments else WITHOUT_COMMANDS).where(*self._logged)

    def _add(self, rows: Sequence[Row[Any]], is_own: bool) -> list[Recorded]:
        found = list(map(parse_row, rows))
        self.count += len(found)
        for position, cursor, event, _ in found:
            self._cursors[cursor // _BLOCK] |= 1 << cursor % _BLOCK
            self._needed |= dependencies_of(event)
            self._needed.update(policy_for(event.subject, event.actor, position, self._policies))
        if is_own and self._with_attachments:
            self._add_attachments(found)
        return found

    def _add_attachments(self, found: list[Recorded]) -> None:
        signed = (it.envelope for it in found if it.envelope and it.event.attachments)
        commands = (Submission.of(Envelope.model_validate_json(it), None).command for it in signed)
        named = {digest for command in commands for digest in command.attached}
        query = select(*attachments.c["digest", "subject"]).filter_by(tenant=self._reading.tenant)
        query = query.where(attachments.c.subject.in_({it.event.subject for it in found}))
        # The subjects may have others, which came after the checkpoint.
        stored = self._reading.db.execute(query)
        self._attachments.update((it.digest, it.subject) for it in stored if it.digest in named)
