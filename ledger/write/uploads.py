"""Uploads: a command's attachments, stored here so that they stay out of Temporal's history.

An upload is deleted by the commit that decides its command, or some time after the command expires.
"""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, delete, select

from ...core.base.times import to_iso
from ...core.protocol.batch import Batch, SignedCommand, Submission
from .. import lookups
from ..db.locks import lock_tree
from ..db.statements import add, run, scalar
from ..db.tables import uploads
from .erasing import was_erased

_GRACE = timedelta(hours=1)  # so that a late signal is refused as expired, and not as incomplete
_MATCHES = (uploads.c.tenant == bindparam("tenant")) & (uploads.c.command == bindparam("command"))
_BODY = select(uploads.c.body).where(_MATCHES)
_DROP = delete(uploads).where(_MATCHES)


def save(db: Connection, batch: Batch) -> None:
    """Store an authenticated batch's attachments, except for commands that are already decided."""
    first = batch.first
    lock_tree(db, first.tenant, first.routing_key, batch)
    for each in batch.submissions:
        if each.attachments and not _is_decided(db, each):
            body = SignedCommand(envelope=each.envelope, attachments=each.attachments).text()
            until = to_iso(each.command.valid_until + _GRACE)
            row = {"subject": each.command.subject, "until": until, "body": body}
            drop(db, each)
            add(db, uploads, _primary_key(each) | row)


def with_attachments(db: Connection, batch: Batch) -> Batch:
    """Return the batch with the stored uploads of each command that came without attachments."""
    return Batch(tuple(_attached_to(db, each) for each in batch.submissions))


def drop(db: Connection, submission: Submission) -> None:
    run(db, _DROP, _primary_key(submission))


def drop_expired(db: Connection) -> None:
    db.execute(delete(uploads).where(uploads.c.until < to_iso(datetime.now(UTC))))


def _attached_to(db: Connection, submission: Submission) -> Submission:
    if submission.attachments or not submission.command.attached:
        return submission
    if body := scalar(db, _BODY, _primary_key(submission)):
        return replace(submission, attachments=SignedCommand.model_validate_json(body).attachments)
    # A decided or erased command can no longer apply, but must not be mistaken for a forgery.
    command = submission.command
    if _is_decided(db, submission) or was_erased(db, command.tenant, command.subject):
        return replace(submission, attachments=None)
    return submission


def _is_decided(db: Connection, submission: Submission) -> bool:
    command = submission.command
    return bool(lookups.outcomes(db, command.tenant, command.signer, [submission.digest]))


def _primary_key(submission: Submission) -> dict[str, str]:
    return {"tenant": submission.command.tenant, "command": submission.digest}
