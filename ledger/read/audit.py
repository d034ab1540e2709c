"""The audit log: its checkpoint for any member, and its entries for auditors and admins."""

from sqlalchemy import Connection

from ...core.authority.refusals import Code, refuse
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.crypto.merkle import consistency_path
from ...core.state import access
from ...core.views.replies import Consistency, LogEntries, LogHead
from ..audit_log import latest_checkpoint, proofs
from ..db.tables import events
from .bundles import (
    WITH_COMMANDS,
    WITHOUT_COMMANDS,
    Recorded,
    cause_of,
    entries_of,
    parse_row,
    record_of,
)
from .reader import Reader

_PAGE = 2_000  # events


def head(db: Connection, reader: Reader) -> LogHead:
    size, note = latest_checkpoint(db, reader.tenant)
    rotations = entries_of(record_of(db, reader.tenant, (), upto=size))
    return LogHead(checkpoint=note, rotations=rotations)


def consistency(db: Connection, reader: Reader, old: int, size: int) -> Consistency:
    if not 0 < old <= size <= latest_checkpoint(db, reader.tenant).size:
        raise InvalidInput("old and size must be sizes that the log has had, in that order")
    return Consistency(proof=proofs(db, reader.tenant, [consistency_path(old, size)])[0])


def entries(db: Connection, reader: Reader, after: int, upto: int, commands: bool) -> LogEntries:
    if not access.is_admin_or_auditor(reader.identity):
        detail = "only an auditor or an admin reads the whole log"
        raise refuse(Code.NOT_ALLOWED, detail, "Ask for the role, or audit one job with --work.")
    query = (WITH_COMMANDS if commands else WITHOUT_COMMANDS).where(
        events.c.tenant == reader.tenant, events.c.cursor > after, events.c.cursor <= upto
    )
    found, size = list[Recorded](), 0
    with db.execute(query.order_by(events.c.cursor).limit(2 * _PAGE)) as rows:
        for row in rows:
            it, full = parse_row(row), len(found) >= _PAGE or size >= limits.LOG_PAGE_BYTES
            if full and cause_of(it) != cause_of(found[-1]):  # never split an entry across pages
                return LogEntries(entries=entries_of(found), next=found[-1].cursor)
            found.append(it)
            size += len(row.body) + len(row.envelope or "")
    return LogEntries(entries=entries_of(found), next=None)
