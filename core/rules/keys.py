"""Rules for inviting, rotating and revoking an identity's keys."""

from datetime import datetime, timedelta

from ..authority.refusals import Code, refuse
from ..base import limits, versions
from ..base.errors import InvalidInput
from ..base.ids import LOGIN
from ..identity.members import Identity, Kind, Member, Newcomer
from ..protocol import commands, events
from ..protocol.events import EventPayload
from .decision_context import RegistryContext
from .registry import KEEP_AN_ADMIN, require_admin, require_member, require_new, require_new_keys


def decide_key_command(
    command: commands.Invite | commands.Rotate | commands.RevokeKey,
    signer: Member,
    ctx: RegistryContext,
    now: datetime,
) -> tuple[EventPayload, ...]:
    if isinstance(command, commands.Invite):
        return _decide_invite(command, signer, ctx, now)
    if isinstance(command, commands.Rotate):
        return (_decide_rotate(command, signer, ctx, now),)
    return (_decide_revoke_key(command, signer, ctx, now),)


def _decide_invite(
    command: commands.Invite, signer: Member, ctx: RegistryContext, now: datetime
) -> tuple[EventPayload, ...]:
    if command.newcomer:
        return (_decide_invite_newcomer(command, command.newcomer, signer, ctx),)
    if command.identity != signer.name:
        require_admin(signer, "invite another")
    elif command.replacing:  # so that a tenant always keeps an admin
        advice = "Ask another admin; or add a key with `handoff sign-in`, and revoke the lost one."
        raise refuse(Code.NOT_ALLOWED, "nobody replaces their own keys by an invitation", advice)
    member = require_member(command.identity, "one invited", ctx)
    if member.kind is Kind.AGENT and not command.replacing:
        detail = f"{member.name} is an agent, and only a person has keys in several places"
        raise refuse(Code.NOT_ALLOWED, detail, "Name a person.")
    _require_may_add_a_key(command, signer, member, ctx)
    used = (key for key, successor in member.invitations.items() if successor)
    why, spent = "an invitation replaced it", {*member.revoked_keys, *used}
    earlier = [key.id for key in member.keys if command.replacing and key.id not in spent]
    expires = command.replacing and ctx.rules >= versions.REPLACING_INVITATIONS_EXPIRE
    return (
        events.Invited(
            type="invited",
            key=command.public_key,
            self_signed=not signer.is_admin,
            until=command.valid_until if expires else None,
        ),
        # Revoke from this moment only: a lost key has signed nothing wrong so far.
        *(
            events.KeyRevoked(type="key_revoked", key=key, reason=why, since=now, spares=True)
            for key in earlier
        ),
    )


def _decide_invite_newcomer(
    command: commands.Invite, new: Newcomer, signer: Member, ctx: RegistryContext
) -> EventPayload:
    if signer.name != LOGIN:
        require_admin(signer, "invite a newcomer")
    if command.replacing or (new.login and signer.name != LOGIN):
        raise InvalidInput(
            "a newcomer has no key to replace, and only the service vouches for a login"
        )
    named = {"name": command.identity, "keys": [command.public_key]}
    identity = Identity.of(named | new.model_dump(exclude={"login"}))
    require_new(identity, ctx, by_login=new.login is not None)
    return events.Enrolled(type="enrolled", identity=identity, invited=True, login=new.login)


def _decide_rotate(
    command: commands.Rotate, signer: Member, ctx: RegistryContext, now: datetime
) -> EventPayload:
    """Rotate a key. An admin can also replace one that is lost or revoked."""
    if command.identity != signer.name or command.replaces != command.signer_key:
        require_admin(signer, "replace another key than the one that signs")
    member = require_member(command.identity, "key's holder", ctx)
    _require_may_add_a_key(command, signer, member, ctx)
    if command.replaces in member.retired or all(k.id != command.replaces for k in member.keys):
        detail = f"{member.name} has no such key, or it has been replaced already"
        raise refuse(Code.NOT_FOUND, detail, "`handoff identity list` shows the keys.")
    # Whoever signed an invitation vouches for the key that replaces the invitation key.
    invited = command.signer_key in signer.invitations
    return events.Rotated(
        type="rotated",
        key=command.public_key,
        replaces=command.replaces,
        until=now + timedelta(seconds=command.overlap or 0),
        self_signed=command.signer_key in signer.self_signed if invited else not signer.is_admin,
    )


def _require_may_add_a_key(
    command: commands.Invite | commands.Rotate, signer: Member, member: Member, ctx: RegistryContext
) -> None:
    if command.signer_key in signer.retired:
        raise refuse(Code.REVOKED, "this key has been replaced already", "Sign with the new one.")
    if len(member.keys) + isinstance(command, commands.Invite) >= limits.KEYS:  # inviting adds two
        detail = f"{member.name} has had the limit of {limits.KEYS} keys"
        raise refuse(Code.TOO_LARGE, detail, "Enrol a new name.")
    require_new_keys([command.public_key], ctx)


def _decide_revoke_key(
    command: commands.RevokeKey, signer: Member, ctx: RegistryContext, now: datetime
) -> EventPayload:
    if command.since:  # otherwise anyone could disown what they had signed
        require_admin(signer, "revoke a key from an earlier moment")
        if command.since > now:
            raise InvalidInput("since: lies in the future; to retire a key later, rotate it")
    if command.identity != signer.name:
        require_admin(signer, "revoke another's key")
    # Allowed for a revoked identity too: it also stops what the key approved or granted to others.
    name = command.identity
    member = ctx.member(name) or require_member(name, "key's holder", ctx)
    earlier = ctx.revocations([command.public_key]).get(command.public_key)
    stated = member.disowned.get(command.public_key)
    further_back = command.since and (stated is None or command.since < stated)
    stops_more = further_back or (earlier and earlier.since and not command.since)
    usable = [key.id for key in member.keys if stops_more or key.id not in member.revoked_keys]
    if command.public_key not in usable:
        raise refuse(
            Code.NOT_FOUND,
            f"{member.name} has no such key, or it is revoked already",
            "`handoff identity list` shows the keys.",
            expected=", ".join(each for each in usable if each not in member.invitations) or "none",
            got=command.public_key,
        )
    is_last_key = member.current_keys == [command.public_key]
    if member.name == signer.name and signer.is_admin and is_last_key:
        raise refuse(Code.NOT_ALLOWED, "an admin cannot revoke its own last key", KEEP_AN_ADMIN)
    return events.KeyRevoked(
        type="key_revoked",
        key=command.public_key,
        reason=command.reason,
        since=command.since,
        spares=bool(command.since and (earlier is None or earlier.since)),
    )
