"""Pending invitations. They are stored outside the record, so an unused one leaves no trace.

An invitation that replaces lost keys applies at once, to disable them. Only its key is pending.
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
from .expiring_tokens import Kind, invitation_prefix

_KIND = Kind.INVITATION


def save(db: Connection, batch: Batch) -> Invite:
    """Store an invite that could apply now, replacing the identity's earlier one of its kind."""
    invite = batch.first
    if not isinstance(invite, Invite):
        raise InvalidInput("the command is not an invite")
    if is_sandbox(invite.tenant):
        raise refuse(Code.NOT_ALLOWED, "nobody joins a sandbox", "Invite them to a real tenant.")
    decisions = dry_run(db, batch)[-1]
    is_repeat = decisions[0].outcome.repeat
    if is_repeat and (kept := expiring_tokens.find(db, _KIND, invite.public_key.id)):
        return _invite_in(_parse_stored(kept))  # a retry after a lost reply
    _require_applied(decisions)
    if invite.replacing:
        _require_applied(commit_directly(db, batch))
        expiring_tokens.withdraw_invitations(db, invite.tenant, invite.identity)
    # Separate holders, so that a thief who invites themselves cannot replace an admin's link.
    whose = "own" if invite.signer == invite.identity else "given"
    holder = invitation_prefix(invite.tenant, invite.identity) + whose
    expiring_tokens.issue(
        db, _KIND, invite.public_key.id, invite.valid_until, batch.request.text(), holder
    )
    return invite


def find_invite(db: Connection, key: str) -> Invite:
    return _invite_in(_parse_stored(expiring_tokens.find(db, _KIND, key)))


def list_open(db: Connection, tenant: str) -> list[OpenInvitation]:
    requests = expiring_tokens.open_invitations(db, tenant)
    return [
        OpenInvitation.of(it.fields() | {"name": it.identity, "by": it.signer})
        for it in (_invite_in(_parse_stored(each)) for each in requests)
    ]


def find_invitee(db: Connection, key: str) -> Invitee:
    invite = find_invite(db, key)
    known = invite.newcomer or lookups.identity(db, invite.tenant, invite.identity)
    assert known, "it was valid when it was stored"
    return Invitee(name=invite.identity, kind=known.kind)


def accept(db: Connection, rotation: Batch) -> Rotate:
    """Apply the invitation and the rotation that replaces its key: both, or neither."""
    rotate = rotation.first
    if not isinstance(rotate, Rotate) or rotate.overlap:
        raise InvalidInput("the command is not a rotate with no overlap")
    lock_tenant(db, rotate.tenant)  # before the token's row, in the same order as a withdrawal
    invitation = _parse_stored(expiring_tokens.consume(db, _KIND, rotate.signer_key))
    invite = _invite_in(invitation)
    (decision,) = commit_directly(db, invitation)
    if decision.outcome.refusal:
        raise Refused(decision.outcome.refusal)
    if invite.replacing:
        _require_still_an_admin(db, invite)
        expiring_tokens.withdraw_invitations(db, invite.tenant, invite.identity)
    _require_applied(commit_directly(db, rotation))
    return rotate


def _require_still_an_admin(db: Connection, invite: Invite) -> None:
    """Check the inviter again: the invitation may have applied hours ago."""
    admin = lookups.identity(db, invite.tenant, invite.signer)
    assert admin, "it has applied"
    require_usable_key(admin, invite.signer_key, datetime.now(UTC))
    require_admin(admin, "invite another")


def _invite_in(kept: Batch) -> Invite:
    assert isinstance(kept.first, Invite)
    return kept.first


def _parse_stored(request: str | None) -> Batch:
    if request is None:
        raise refuse(
            Code.NOT_FOUND,
            "this link or code has been used, has expired, or was replaced by a newer one",
            "If you already have a key, use it. Otherwise ask an admin for a new link or code.",
        )
    return read_batch(request.encode())


def _require_applied(decisions: tuple[Decision, ...]) -> None:
    (decision,) = decisions
    if decision.outcome.refusal:
        raise Refused(decision.outcome.refusal)
    if not decision.events:
        raise refuse(Code.KEY_REUSED, "that command has already been applied", "Sign a new one.")
