"""Appending to the record: events, the commands that caused them, and their attachments."""

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from ..core.decide import Decision
from ..core.events import Event
from . import tables
from .locks import lock_log

_LAST_POSITION = select(func.max(tables.events.c.position)).filter_by(tenant=bindparam("tenant"))
_DROP_ATTACHMENT = delete(tables.attachments).filter_by(
    **{column: bindparam(column) for column in ("tenant", "subject", "digest")}
)


def last_position(db: Connection, tenant: str) -> int:
    return db.scalar(_LAST_POSITION, {"tenant": tenant}) or 0


def append(db: Connection, events: tuple[Event, ...]) -> range:
    """Returns the events' positions."""
    lock_log(db, events[0].tenant)
    start = last_position(db, events[0].tenant) + 1
    rows = [
        {
            "tenant": event.tenant,
            "position": position,
            "subject": event.subject,
            "number": event.number,
            "type": event.fact.type,
            "hash": event.hash,
            "command": event.command,
            "body": event.text(),
        }
        for position, event in enumerate(events, start)
    ]
    db.execute(insert(tables.events), rows)
    return range(start, start + len(rows))


def keep_commands(db: Connection, decisions: list[Decision]) -> None:
    commands, attachments = [], {}
    for decision in decisions:
        submission = decision.submission
        command = submission.command
        commands.append(
            {
                "tenant": command.tenant,
                "digest": submission.digest,
                "signer": command.signer,
                "key": command.key,
                "fingerprint": submission.fingerprint,
                "outcome": decision.outcome.text(),
                "envelope": submission.envelope.text(),
            }
        )
        # A result that failed its inspection may hold a secret, so only its digests are kept.
        failed = decision.events[0].fact.type == "failed_inspection"
        for each in () if failed else submission.attachments or ():
            row = {"tenant": command.tenant, "subject": command.subject, "digest": each.digest}
            attachments[command.subject, each.digest] = row | {"body": each.text()}
    db.execute(insert(tables.commands), commands)
    if rows := list(attachments.values()):
        db.execute(_DROP_ATTACHMENT, rows)  # a revision may name the same attachment again
        db.execute(insert(tables.attachments), rows)
