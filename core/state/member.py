"""How events change an enrolled identity."""

from ..identity.members import Member
from ..protocol.events import Amended, Enrolled, Event, Invited, KeyRevoked, Moved, Rotated
from ..terms.chains import Revocation
from .last_change import Deed


def evolve_member(member: Member | None, event: Event) -> Member:
    match member, event.fact:
        case None, Enrolled(identity=identity, invited=invited, login=login):
            first = identity.keys[0].id
            return Member(
                **identity.fields(),
                invitations={first: None} if invited else {},
                self_signed=(first,) if login else (),
                login=login,
            )
        case Member(), Amended(roles=roles, groups=groups, devices=devices):
            return member.replace(roles=roles, groups=groups, devices=devices)
        case Member(), KeyRevoked(key=key, since=since):
            disowned = member.disowned | ({key: since} if since else {})
            revoked = tuple(dict.fromkeys((*member.revoked_keys, key)))
            return member.replace(revoked_keys=revoked, disowned=disowned)
        case Member(), Invited() as payload:
            expiry = {payload.key.id: payload.until} if payload.until else {}
            return _with_key(member, payload).replace(
                invitations=member.invitations | {payload.key.id: None},
                invited_until=member.invited_until | expiry,
            )
        case Member(), Rotated(replaces=old) as payload:
            accepted = {old: payload.key.id} if old in member.invitations else {}
            return _with_key(member, payload).replace(
                retired=member.retired | {old: payload.until},
                invitations=member.invitations | accepted,
            )
        case Member(), Moved(type="revoked"):
            return member.replace(revoked=True)
    raise ValueError(f"{event.fact.type} does not happen to this identity")


def revocations_in(member: Member, event: Event) -> dict[str, Revocation]:
    """Return the entries that an identity's event adds to the `Revocations`."""
    change, payload = Deed.from_event(event).replace(type="revoked"), event.fact
    if isinstance(payload, KeyRevoked):
        cause = f"a key of {member.name} is revoked; {change}"
        since = payload.since if payload.spares else None
        return {payload.key: Revocation(cause=cause, since=since)}
    cause = f"{member.name} is revoked; {change}"
    return {event.subject: Revocation(cause=cause)} if member.revoked else {}


def _with_key(member: Member, payload: Invited | Rotated) -> Member:
    self_signed = (*member.self_signed, *[payload.key.id] * payload.self_signed)
    return member.replace(keys=(*member.keys, payload.key), self_signed=self_signed)
