"""Signing the statements of handoffs that ended without a verified result."""

from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping
from itertools import chain
from math import inf
from typing import TypeVar

from sqlalchemy import case, select

from ...core.authority.refusals import Code, refuse
from ...core.base import limits, versions
from ...core.base.errors import TooLarge
from ...core.base.ids import is_action, is_handoff
from ...core.crypto.envelope import Envelope, PayloadType, sign
from ...core.crypto.keys import SigningKey
from ...core.evidence.receipt import Children
from ...core.evidence.replay import Replay
from ...core.evidence.statement import ENDINGS, OwnWork, statement_of
from ...core.identity.service_keys import Keyring
from ...core.protocol.events import Event, Metered
from ...core.rules.records import Records
from ...core.state import access
from ...core.state.action import ActionRecord
from ...core.state.handoff import Handoff
from .. import lookups
from ..audit_log import latest_checkpoint
from ..db.tables import actions, events, handoffs, links
from ..read.handoffs import status
from ..read.reader import Reader
from ..write.appending import last_cursor
from .record import Record
from .steps import Reading, Work, batches
from .subjects import with_trees

T = TypeVar("T")


def write_statement(reading: Reading, reader: Reader, name: str, keyring: Keyring) -> Work[None]:
    handoff = status(reading.db, reader, name)
    if not access.may_read_attachments(reader.identity, handoff):
        detail = "only its participants, approvers, auditors and admins read its statement"
        raise refuse(Code.NOT_ALLOWED, detail, f"Ask {handoff.packet.sender}.")
    if handoff.state in ENDINGS:
        size = latest_checkpoint(reading.db, reading.tenant).size
        statements = Statements(reading, size, signing_key(reading, size, keyring))
        try:
            yield from statements.sign([name], limits.EXPORT_EVENTS)  # its caller is waiting
        except TooLarge:
            raise TooLarge(
                f"the tree of {name} is large and still changing; ask again in a moment"
            ) from None
        for _, envelope in statements:
            yield envelope.text().encode()
            return
    detail = "only a handoff that has ended without a verified result has a statement"
    advice = "It has a receipt." if handoff.state == "verified" else "Ask again once it has ended."
    raise refuse(Code.NOT_FOUND, detail, advice)


def signing_key(reading: Reading, size: int, keyring: Keyring) -> SigningKey:
    return keyring.signer(reading.stored.service_keys(upto=size)).key


class Statements:
    """The statements of the handoffs that had ended when the log had `size` entries."""

    def __init__(self, reading: Reading, size: int, key: SigningKey) -> None:
        self._reading, self._size, self._key = reading, size, key
        self._signed: MutableMapping[str, Envelope | None] = reading.scratch.mapping()

    def __iter__(self) -> Iterator[tuple[str, Envelope]]:
        for name in sorted(self._signed):
            if envelope := self._signed[name]:
                yield name, envelope

    def sign(self, names: Collection[str], most_replayed: float = inf) -> Work[None]:
        """Sign from the tables, which are right for a tree that has not changed by the end.

        A tree that has changed is replayed instead. That raises `TooLarge` if no bundle holds it,
        or if it has more than `most_replayed` events.
        """
        for name in names:
            work, children = OwnWork(), Children()
            yield from _each(self._work_in_tables(name), work.add)
            yield from _each(self._children_in_tables(name), children.add)
            self._sign(name, work, children, self._reading.stored)
            yield b""
        changed = (yield from self._changed(set(names))) if names else ()
        if changed:
            self._signed.update(dict.fromkeys(changed))
            replay = yield from self._replayed(changed, most_replayed)
            for name in changed:
                work, children = OwnWork(), Children()
                yield from _each(replay.work_under(name), work.add)
                yield from _each(replay.children(name), children.add)
                self._sign(name, work, children, replay)
                yield b""

    def _sign(self, name: str, work: OwnWork, children: Children, records: Records) -> None:
        if (handoff := records.handoff(name)) and handoff.is_final:
            stated = statement_of(handoff, work, children, records, self._size, self._key.public.id)
            self._signed[name] = sign(PayloadType.STATEMENT, stated, self._key)

    def _work_in_tables(self, name: str) -> Iterator[ActionRecord | Metered | None]:
        """Yield a link's own actions and model requests, and None for anything else below it."""
        reading = self._reading
        query = select(actions.c.body).filter_by(tenant=reading.tenant, link=name)
        for row in chain.from_iterable(reading.pages(query, actions.c.position)):
            yield ActionRecord.model_validate_json(row.body)
        metered = case((events.c.type == "metered", events.c.body)).label("body")
        query = select(metered).where(events.c.tenant == reading.tenant, events.c.under == name)
        for row in chain.from_iterable(reading.pages(query, events.c.position)):
            fact = row.body and Event.model_validate_json(row.body).fact
            yield fact if isinstance(fact, Metered) else None

    def _children_in_tables(self, name: str) -> Iterator[tuple[Handoff, str | None]]:
        names = sorted(self._reading.db.scalars(select(links.c.id).filter_by(parent=name)))
        for batch in batches(names):
            query = lookups.WITH_RECEIPTS.where(handoffs.c.id.in_(batch))
            yield from lookups.with_receipts(self._reading.db.execute(query).all())

    def _changed(self, names: set[str]) -> Work[set[str]]:
        """Return those links whose trees have an event beyond the log's first `size` entries."""
        reading, changed = self._reading, set[str]()
        ours = select(*events.c["subject", "under"]).filter_by(tenant=reading.tenant)
        # In this order, so that an event that is numbered meanwhile is not missed.
        unnumbered = reading.db.execute(ours.filter_by(cursor=None)).all()
        # No further, or a busy tenant could keep this loop going.
        so_far = ours.where(events.c.cursor <= last_cursor(reading.db, reading.tenant))
        for page in chain(batches(unnumbered), reading.pages(so_far, events.c.cursor, self._size)):
            stored, touched = reading.stored, {it for row in page for it in row[:2] if it}
            touched |= {it.link for it in stored.actions([*filter(is_action, touched)]).values()}
            chains = map(stored.chain, filter(is_handoff, touched))
            changed |= names & {link.id for each in chains for link in each}
            yield b""
        return changed

    def _replayed(self, tops: Iterable[str], most: float) -> Work[Replay]:
        reading = self._reading
        trees = yield from with_trees(reading, tops, self._size)
        record, trust = Record(reading, self._size), lookups.trust(reading.db, reading.tenant)
        assert trust, "its reader is enrolled"
        for nothing in record.gather(trees):
            if record.count > most:
                raise TooLarge(f"it has more than {most:,} events")
            yield nothing
        replay = Replay(trust, trees, reading.scratch)
        for entry in record.entries():
            if entry.events[0].rules < versions.TRUE_IS_RECORDED_AS_TRUE:
                replay.apply(entry)  # slower, but only the command has the terms as signed
            else:
                replay.record(entry.events)
            yield b""
        return replay


def _each(items: Iterable[T | None], add: Callable[[T], None]) -> Work[None]:
    for item in items:
        if item:
            add(item)
        yield b""
