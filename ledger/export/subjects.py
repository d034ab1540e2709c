"""The links that an export is the record of, and who may export them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.errors import TooLarge
from ...core.base.scratch import IN_MEMORY
from ...core.base.times import to_iso
from ...core.protocol.authentication import require_usable_key
from ...core.protocol.logins import login_expired_error
from ...core.state import access
from ...core.views.selection import Selection
from ..db.tables import actions, events, handoffs, links
from ..lookups import Query, SqlRecords
from ..read.bundles import within
from ..read.chains import chain, may_read
from ..read.filters import readable
from ..read.reader import Reader, non_null
from .steps import Reading, Work, batches, drained

_IDS = 20_000  # in a page, which is large, since no index gives their order


class Subjects(NamedTuple):
    links: list[str]
    """In the order of the log."""
    trees: list[str]
    """Those whose descendants are all included."""


def select_subjects(
    reading: Reading, reader: Reader, selection: Selection, size: int | None
) -> Work[Subjects]:
    """Find the selected links among the log's first `size` entries, if the reader may have all."""
    cursors: dict[str, int] = {}
    for batch in batches(_candidates(reading, reader, selection)):
        chosen = [it for it in batch if selection.link or _admits(reading, reader, selection, it)]
        first_events = _first_events(reading.tenant, size).where(events.c.subject.in_(chosen))
        cursors.update((it.subject, it.cursor) for it in reading.db.execute(first_events))
        _require_few_enough(cursors)
        yield b""
    if not cursors:
        raise refuse(Code.NOT_FOUND, "no handoff that you can see matches", "Try `handoff list`.")
    parents: dict[str, str] = {}
    queue, partial = list(cursors), set[str]()
    for batch in drained(queue):
        for link in batch:
            _require_export_access(reading.stored, reader, link, selection.full)
            yield b""
        for number, child in enumerate(_children(reading, batch, size), start=1):
            if number % _IDS == 0:
                yield b""
            if selection.tree and child.subject not in cursors:
                cursors[child.subject] = child.cursor
                queue.append(child.subject)
                _require_few_enough(cursors)
            if child.subject in cursors:
                parents[child.subject] = child.under
            else:
                partial.add(child.under)
    while above := {parents[each] for each in partial if each in parents} - partial:
        partial |= above
    in_order = sorted(cursors, key=lambda it: cursors[it] or 0)
    return Subjects(in_order, sorted(cursors.keys() - partial))


def require_same_access(db: Connection, reader: Reader) -> None:
    """Refuse a reader who has lost a key, a login or a role. An export may outlast its token."""
    stored, name = SqlRecords(db, reader.tenant), reader.identity.name
    identity = stored.members([name])[name]
    require_usable_key(identity, reader.token.signer_key, datetime.now(UTC))
    if identity.login and not stored.is_logged_in(identity):
        raise login_expired_error(name)
    if not set(reader.identity.roles) <= set(identity.roles):
        raise refuse(Code.NOT_ALLOWED, f"{name} lost a role during the export", "Try again.")


def may_export(db: Connection, reader: Reader, selection: Selection) -> bool:
    """Return whether to offer an export. Only the top of a very large tree is looked at."""
    reading = Reading(reader.tenant, IN_MEMORY)
    reading.db = db
    try:
        list(islice(select_subjects(reading, reader, selection, None), limits.TREE_LINKS))
    except (Refused, TooLarge):
        return False
    return True


def with_trees(reading: Reading, tops: Iterable[str], size: int) -> Work[set[str]]:
    """Return the links and all below them, among the log's first `size` entries."""
    queue = list(found := set(tops))
    for batch in drained(queue):
        below = {row.subject for row in _children(reading, batch, size)} - found
        found |= below
        queue += below
        _require_few_enough(found)
        yield b""
    return found


def _first_events(tenant: str, size: int | None) -> Query:
    query = select(*events.c["subject", "cursor"]).filter_by(tenant=tenant, number=1)
    return query.where(within(size))


def _children(reading: Reading, parents: list[str], size: int | None) -> Iterator[Row[Any]]:
    below = select(links.c.id).where(links.c.parent.in_(parents))
    query = _first_events(reading.tenant, size).where(events.c.subject.in_(below))
    for page in reading.pages(query.add_columns(events.c.under), events.c.position + 0, size=_IDS):
        yield from page


def _candidates(reading: Reading, reader: Reader, selection: Selection) -> Iterator[str]:
    if selection.link:
        yield chain(reading.db, reader, selection.link, or_guarded=False)[-1].id
        return
    equal = non_null({"tenant": reader.tenant, "work": selection.work, "trace": selection.trace})
    query = select(handoffs.c.id).filter_by(**equal).where(readable(reader))
    if selection.since:
        query = query.where(handoffs.c.updated >= to_iso(selection.since))
    if selection.until:
        query = query.where(handoffs.c.created < to_iso(selection.until))
    if selection.approver:
        votes = select(events.c.subject).filter_by(tenant=reader.tenant, actor=selection.approver)
        votes = votes.where(events.c.type.in_(("voted", "approved")))
        for_actions = select(actions.c.link).where(actions.c.id.in_(votes))
        query = query.where(handoffs.c.id.in_(votes) | handoffs.c.id.in_(for_actions))
    for page in reading.pages(query, handoffs.c.position + 0, size=_IDS):
        yield from (row.id for row in page)


def _admits(reading: Reading, reader: Reader, selection: Selection, name: str) -> bool:
    if access.reads_every_handoff(reader.identity) and not selection.filters_authority:
        return True  # without loading it, since the caller hears nothing until all are chosen
    handoff = reading.stored.handoff(name)
    return (
        handoff is not None
        and selection.admits(handoff)
        and access.may_read_attachments(reader.identity, handoff)
    )


def _require_export_access(stored: SqlRecords, reader: Reader, name: str, full: bool) -> None:
    if access.is_admin_or_auditor(reader.identity) and not full:
        return
    identity, handoff = reader.identity, stored.handoff(name)
    link = handoff.delegation if handoff else stored.chain(name)[-1]
    advice = f"Ask {link.principal}, or an auditor."
    if not may_read(stored, reader, link) or (
        handoff and not access.may_read_attachments(identity, handoff)
    ):
        raise refuse(Code.NOT_ALLOWED, f"{identity.name} may not export {name}", advice)
    if full and not access.may_export_in_full(identity, link, handoff):
        raise refuse(Code.NOT_ALLOWED, f"{identity.name} may not export {name} in full", advice)


def _require_few_enough(found: Collection[str]) -> None:
    if len(found) > limits.EXPORT_LINKS:
        raise TooLarge(
            f"the export has more than the limit of {limits.EXPORT_LINKS:,} handoffs and grants;"
            " export a shorter period, or a smaller part"
        )
