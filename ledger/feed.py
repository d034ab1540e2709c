"""Following a tenant's log once for a whole process, and waking only those whom an event concerns.

The feed polls, so a lost notification delays an event and never hides it. Its watchers need not
poll, and cost nothing while they are idle.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import Context
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from ..core.base.ids import is_action, is_grant, is_handoff, is_note
from ..core.protocol.events import Event
from ..core.state.lifecycle import State
from .db.database import Ledger, LedgerError
from .db.statements import run
from .db.tables import events, parties
from .db.wakeups import Topic, Watch
from .lookups import SqlRecords
from .write.appending import last_cursor

Topics = Callable[[Connection, str, str, str], Iterable[Topic]]
"""Takes an event's tenant, subject and type, and returns the topics of those whom it concerns."""

EVERYONE = ""
"""Stands for an identity in the topics of those who read every handoff."""

_log = logging.getLogger(__name__)
_BATCH_SIZE = 200
_OURS = select(events.c.cursor, events.c.subject, events.c.type).filter_by(
    tenant=bindparam("tenant")
)
_NEXT = _OURS.where(events.c.cursor.between(bindparam("first"), bindparam("last")))
_BODY = select(events.c.body).filter_by(tenant=bindparam("tenant"), subject=bindparam("subject"))
_PARTIES = select(*parties.c["identity", "receives", "state"]).where(
    parties.c.handoff.in_(bindparam("handoffs"))
)


def subject_topic(tenant: str, subject: str) -> Topic:
    return (tenant, "log", subject)


def events_topic(tenant: str, identity: str, kind: str | None) -> Topic:
    """Return the topic for events, of one type or of any, of the handoffs that someone reads."""
    return (tenant, "events", identity, kind or "")


def offers_topic(tenant: str, identity: str) -> Topic:
    return (tenant, "offers", identity)


def page_topic(tenant: str, identity: str, with_notes: bool = False) -> Topic:
    """Return the topic for what someone's pages show. Notes are heartbeats, reports and usage."""
    return (tenant, "notes" if with_notes else "pages", identity)


def registry_topic(tenant: str) -> Topic:
    return (tenant, "registry")


def stream_topics(db: Connection, tenant: str, subject: str, kind: str) -> Iterable[Topic]:
    yield subject_topic(tenant, subject)
    if is_handoff(subject):
        found = run(db, _PARTIES, {"handoffs": [subject]})
        for name in (EVERYONE, *(name for name, _, _ in found)):
            yield from (events_topic(tenant, name, None), events_topic(tenant, name, kind))
        for name, receives, state in found:
            if receives and state == State.OFFERED:
                yield offers_topic(tenant, name)


def page_topics(db: Connection, tenant: str, subject: str, kind: str) -> Iterable[Topic]:
    """Concern the parties of the whole chain, whose pages show what is below them."""
    stored, link, names = SqlRecords(db, tenant), subject, {EVERYONE}
    if is_action(subject):
        action = stored.actions([subject])[subject]
        link, names = action.link, {EVERYONE, action.guard}
    elif is_note(subject):
        body = run(db, _BODY, {"tenant": tenant, "subject": subject})[0][0]
        link = getattr(Event.model_validate_json(body).fact, "link", "")
    # A revision may remove a party, and the ledger no longer says whom.
    if kind == "revised" or not (is_handoff(link) or is_grant(link)):
        return [registry_topic(tenant)]
    chain = stored.chain(link)
    names |= {it for each in chain for it in (each.holder, each.giver, each.principal) if it}
    names |= {row[0] for row in run(db, _PARTIES, {"handoffs": [each.id for each in chain]})}
    return [page_topic(tenant, name, is_note(subject)) for name in names]


def topics_after(
    db: Connection, tenant: str, cursor: int, topics_of: Topics
) -> tuple[dict[Topic, int], int, bool]:
    """Return the next events' topics, the cursor reached, and whether the log goes on.

    Each topic comes with the cursor of its first event.
    """
    end, found = last_cursor(db, tenant), dict[Topic, int]()
    reached = min(end, cursor + _BATCH_SIZE)
    if reached > cursor:
        batch = {"tenant": tenant, "first": cursor + 1, "last": reached}
        for at, subject, kind in sorted(run(db, _NEXT, batch)):
            for topic in topics_of(db, tenant, subject, kind):
                found.setdefault(topic, at)
    return found, reached, reached < end


@dataclass
class _Tail:
    task: asyncio.Task[None]
    watch: Watch
    followers: int = 0


class Feed:
    def __init__(self, ledger: Ledger, topics_of: Topics) -> None:
        self._ledger, self._topics_of = ledger, topics_of
        self._tails: dict[str, _Tail] = {}

    @asynccontextmanager
    async def following(self, tenant: str) -> AsyncIterator[None]:
        """Wake the topics of each event that a read made in this block may not have seen."""
        if tenant not in self._tails:
            cursor = await self._ledger.look_up(last_cursor, tenant)
            if tenant not in self._tails:
                watch = self._ledger.wakeups.new_watch()
                # In the caller's context, its reads would queue behind that caller's backlog.
                task = asyncio.create_task(self._follow(tenant, cursor, watch), context=Context())
                self._tails[tenant] = _Tail(task, watch)
        tail = self._tails[tenant]
        tail.followers += 1
        tail.watch.poll_soon()
        try:
            yield
        finally:
            tail.followers -= 1
            if not tail.followers:
                self._tails.pop(tenant).task.cancel()

    async def _follow(self, tenant: str, cursor: int, watch: Watch) -> None:
        ledger = self._ledger
        with ledger.wakeups.watch((tenant,), using=watch):
            while True:
                try:
                    found, cursor, has_more = await ledger.read(
                        topics_after, tenant, cursor, self._topics_of
                    )
                except Exception as error:  # its watchers depend on it, so it must not end
                    is_bug = not isinstance(error, LedgerError)
                    _log.warning("Cannot read the newest events yet.", exc_info=is_bug)
                    found, has_more = {}, False
                for topic, first in found.items():
                    ledger.wakeups.wake([topic], first)
                if not has_more:
                    await watch.change()
