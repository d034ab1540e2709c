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
            return member.but(roles=roles, groups=groups, devices=devices)
        case Member(), KeyRevoked(key=key, since=since):
            disowned = member.disowned | ({key: since} if since else {})
            return member.but(
                revoked_keys=tuple(dict.fromkeys((*member.revoked_keys, key))), disowned=disowned
            )
        case Member(), Invited() as fact:
            expiry = {fact.key.id: fact.until} if fact.until else {}
            return _with_key(member, fact).but(
                invitations=member.invitations | {fact.key.id: None},
                invited_until=member.invited_until | expiry,
            )
        case Member(), Rotated() as fact:
            taken_up = {fact.replaces: fact.key.id} if fact.replaces in member.invitations else {}
            return _with_key(member, fact).but(
                retired=member.retired | {fact.replaces: fact.until},
                invitations=member.invitations | taken_up,
            )
        case Member(), Moved(type="revoked"):
            return member.but(revoked=True)
    raise ValueError(f"{event.fact.type} does not happen to this identity")


def revocations_in(member: Member, event: Event) -> dict[str, Revocation]:
    """What an identity's event adds to the `Revocations`."""
    deed, fact = Deed.behind(event).but(type="revoked"), event.fact
    if isinstance(fact, KeyRevoked):
        cause = f"a key of {member.name} is revoked; {deed}"
        return {fact.key: Revocation(cause=cause, since=fact.since if fact.spares else None)}
    cause = f"{member.name} is revoked; {deed}"
    return {event.subject: Revocation(cause=cause)} if member.revoked else {}


def _with_key(member: Member, fact: Invited | Rotated) -> Member:
    self_signed = (*member.self_signed, *[fact.key.id] * fact.self_signed)
    return member.but(keys=(*member.keys, fact.key), self_signed=self_signed)
