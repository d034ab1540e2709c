"""Invitations wait outside the record, so that one which nobody takes up leaves no trace in it.

One that replaces lost keys applies at once, since those must stop. Only its key then waits here.
"""

from datetime import UTC, datetime

from sqlalchemy import Connection

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_sandbox
from ...core.protocol.authentication import require_usable_key
from ...core.protocol.batch import Batch, read_batch
from ...core.protocol.commands import Invite, Rotate
from ...core.rules.decide import Decision
from ...core.rules.registry import require_admin
from ...core.views.replies import Invitee, OpenInvitation
from .. import lookups
from ..db.locks import lock_tenant
from ..write.commit import commit_directly, dry_run
from . import expiring_tokens

_KIND = expiring_tokens.Kind.INVITATION


def keep(db: Connection, batch: Batch) -> Invite:
    """If it could apply now. It ends the earlier one of its kind for the same identity."""
    invite = batch.first
    if not isinstance(invite, Invite):
        raise InvalidInput("the command is not an invite")
    if is_sandbox(invite.tenant):
        raise refuse(Code.NOT_ALLOWED, "nobody joins a sandbox", "Invite them to a real tenant.")
    decisions = dry_run(db, batch)[-1]
    if decisions[0].outcome.repeat and (
        kept := expiring_tokens.find(db, _KIND, invite.public_key.id)
    ):
        return _invite_in(_opened(kept))  # a retry, after an answer that was lost
    _require_applied(decisions)
    theirs = expiring_tokens.invitees(invite.tenant, invite.identity)
    if invite.replacing:
        _require_applied(commit_directly(db, batch))
        expiring_tokens.end_all(db, _KIND, theirs)
    # Apart, so that no link of a thief's own can end an admin's.
    holder = theirs + ("own" if invite.signer == invite.identity else "given")
    expiring_tokens.issue(
        db, _KIND, invite.public_key.id, invite.valid_until, batch.request.text(), holder
    )
    return invite


def waiting(db: Connection, key: str) -> Invite:
    return _invite_in(_opened(expiring_tokens.find(db, _KIND, key)))


def still_open(db: Connection, tenant: str) -> list[OpenInvitation]:
    requests = expiring_tokens.held_by(db, _KIND, expiring_tokens.invitees(tenant))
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
    lock_tenant(db, rotate.tenant)  # before the ticket's row, as a withdrawal takes them
    invitation = _opened(expiring_tokens.take(db, _KIND, rotate.signer_key))
    invite = _invite_in(invitation)
    (decision,) = commit_directly(db, invitation)
    if decision.outcome.refusal:
        raise Refused(decision.outcome.refusal)
    if invite.replacing:
        _require_still_an_admin(db, invite)
        expiring_tokens.end_all(db, _KIND, expiring_tokens.invitees(invite.tenant, invite.identity))
    _require_applied(commit_directly(db, rotation))
    return rotate


def _require_still_an_admin(db: Connection, invite: Invite) -> None:
    """The rules checked this when the invitation applied, which may be hours ago."""
    admin = lookups.identity(db, invite.tenant, invite.signer)
    assert admin, "it has applied"
    require_usable_key(admin, invite.signer_key, datetime.now(UTC))
    require_admin(admin, "invite another")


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
