"""Invitations wait outside the record, so that one which nobody takes up leaves no trace in it."""

from sqlalchemy import Connection

from ..core.batch import Batch, read_batch
from ..core.commands import Invite, Rotate
from ..core.decide import Decision
from ..core.errors import InvalidInput
from ..core.ids import is_sandbox
from ..core.refusals import Code, Refused, refuse
from ..core.replies import Invitee, OpenInvitation
from . import lookups, tickets
from .commit import commit_directly, dry_run

_KIND = tickets.Kind.INVITATION


def keep(db: Connection, batch: Batch) -> Invite:
    """If it could apply now. It ends the earlier one of its kind for the same identity."""
    invite = batch.first
    if not isinstance(invite, Invite):
        raise InvalidInput("the command is not an invite")
    if is_sandbox(invite.tenant):
        raise refuse(Code.NOT_ALLOWED, "nobody joins a sandbox", "Invite them to a real tenant.")
    _require_applied(dry_run(db, batch)[-1])
    theirs = tickets.invitees(invite.tenant, invite.identity)
    if invite.replacing:
        tickets.end_all(db, _KIND, theirs)
    # Apart, so that no link of a thief's own can end an admin's.
    holder = theirs + ("own" if invite.signer == invite.identity else "given")
    tickets.issue(db, _KIND, invite.public_key.id, invite.valid_until, batch.request.text(), holder)
    return invite


def waiting(db: Connection, key: str) -> Invite:
    return _invite_in(_opened(tickets.find(db, _KIND, key)))


def still_open(db: Connection, tenant: str) -> list[OpenInvitation]:
    requests = tickets.held_by(db, _KIND, tickets.invitees(tenant))
    return [
        OpenInvitation.of(it.fields() | {"name": it.identity, "by": it.signer})
        for it in (_invite_in(_opened(each)) for each in requests)
    ]


def invitee(db: Connection, key: str) -> Invitee:
    invite = waiting(db, key)
    known = invite.newcomer or lookups.identity(db, invite.tenant, invite.identity)
    assert known, "it could apply when it was kept"
    return Invitee(name=invite.identity, kind=known.kind)


def take_up(db: Connection, rotation: Batch) -> Rotate:
    """The invitation, and the rotation by which its key gives way: both apply, or neither."""
    rotate = rotation.first
    if not isinstance(rotate, Rotate) or rotate.overlap:
        raise InvalidInput("the command is not a rotate with no overlap")
    invitation = _opened(tickets.take(db, _KIND, rotate.signer_key))
    for batch in (invitation, rotation):
        _require_applied(commit_directly(db, batch))
    if (invite := _invite_in(invitation)).replacing:
        tickets.end_all(db, _KIND, tickets.invitees(invite.tenant, invite.identity))
    return rotate


def _invite_in(kept: Batch) -> Invite:
    assert isinstance(kept.first, Invite)
    return kept.first


def _opened(request: str | None) -> Batch:
    if request is None:
        raise refuse(
            Code.NOT_FOUND,
            "this link or code has been used, has expired, or was replaced by a newer one",
            "If you have a key by now, use that. Else ask an admin for a new one.",
        )
    return read_batch(request.encode())


def _require_applied(decisions: tuple[Decision, ...]) -> None:
    (decision,) = decisions
    if decision.outcome.refusal:
        raise Refused(decision.outcome.refusal)
    if not decision.events:
        raise refuse(Code.KEY_REUSED, "that command has applied before", "Sign a new one.")
