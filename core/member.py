"""How events change an enrolled identity."""

from .deeds import Deed
from .events import Amended, Enrolled, Event, KeyRevoked, Moved
from .registry import Member


def evolve_member(member: Member | None, event: Event) -> Member:
    match member, event.fact:
        case None, Enrolled(identity=identity):
            return Member(**identity.fields())
        case Member(), Amended(roles=roles, groups=groups):
            return member.but(roles=roles, groups=groups)
        case Member(), KeyRevoked(key=key):
            return member.but(revoked_keys=(*member.revoked_keys, key))
        case Member(), Moved(type="revoked"):
            return member.but(revoked=True)
    raise ValueError(f"{event.fact.type} does not happen to this identity")


def revocations_in(member: Member, event: Event) -> dict[str, str]:
    """What an identity's event adds to the `Revocations`."""
    deed = Deed.behind(event).but(type="revoked")
    if isinstance(event.fact, KeyRevoked):
        return {event.fact.key: f"a key of {member.name} is revoked; {deed}"}
    return {event.subject: f"{member.name} is revoked; {deed}"} if member.revoked else {}
