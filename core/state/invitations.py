"""Explain why an invitation cannot be withdrawn: it was used, or is not open."""

from collections.abc import Iterable

from ..authority.refusals import Code, Refused, refuse
from ..base.model import Frozen, Name
from ..base.times import Instant, format_time
from ..crypto.keys import KeyId
from ..identity.members import Member
from ..protocol.events import Event, Rotated


class InvitationUse(Frozen):
    """The last use of an invitation link or code for a name."""

    name: Name
    at: Instant
    key: KeyId
    """The key that its user made."""
    enrolled: bool
    """Whether it enrolled the identity, rather than only adding a key."""
    revoked: bool
    """Whether the identity has been revoked since."""

    def __str__(self) -> str:
        how = "joined" if self.enrolled else f"got the key {self.key}"
        return f"{self.name} {how} at {format_time(self.at)}"


def last_invitation_use(member: Member, newest_first: Iterable[Event]) -> InvitationUse | None:
    for event in newest_first:
        if isinstance(payload := event.fact, Rotated) and payload.replaces in member.invitations:
            return InvitationUse(
                name=member.name,
                at=event.at,
                key=payload.key.id,
                enrolled=payload.replaces == member.keys[0].id,
                revoked=member.revoked,
            )
    return None


def nothing_to_withdraw(name: str, last: InvitationUse | None) -> Refused:
    if last is None:
        detail = f"no link or code for {name} is open: it has expired or ended, or there was none"
        return refuse(Code.NOT_FOUND, detail, "`handoff invitations` lists the open ones.")
    detail = f"there is nothing to withdraw: by the last link or code that was used, {last}"
    if last.revoked:
        return refuse(Code.WRONG_STATE, detail, f"{name} has been revoked since.")
    # Whoever got a key may have made more with it, so revoking that key alone is not enough.
    advice = f"If that was not meant, revoke them with `handoff revoke {name} -m WHY`"
    if not last.enrolled:
        advice += f", or only their keys with `handoff invite {name}`"
    return refuse(Code.WRONG_STATE, detail, advice + ".")
