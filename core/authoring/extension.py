"""Give an escalated handoff more time."""

from datetime import datetime, timedelta

from ..base.errors import InvalidInput
from ..base.times import format_time
from ..protocol.packet import Packet


def new_deadline(packet: Packet, extend: datetime | timedelta, now: datetime) -> datetime:
    """Return the new deadline. A duration is added to the old one, or to `now` if that passed."""
    if isinstance(extend, timedelta):
        return max(packet.due, now) + extend
    if extend < packet.due:
        raise InvalidInput(
            f"extend: {format_time(extend)} is before the deadline, {format_time(packet.due)};"
            " give a later time, or a duration to add"
        )
    return extend


def extended(packet: Packet, until: datetime, limit: datetime) -> Packet:
    """Move the deadline to `until`, capped at `limit`, and extend the authority to cover it."""
    due = max(packet.due, min(until, limit))
    expires = max(due, packet.authority.expires)
    authority = packet.authority.replace(expires=expires)
    return packet.replace(authority=authority, deadline=due if due < expires else None)
