"""The reply to commands that applied."""

from .action import ActionRecord
from .model import Reply
from .registry import Member
from .replies import GrantStatus, Outcomes, Status
from .times import Instant


class Remaining(Reply):
    """Data that an erasure has not removed yet."""

    where: str
    """`below`, `waiting_actions`, `live_grant`, `sqlite`, `postgresql` or `temporal`."""
    detail: str
    """What stays there, and what removes it."""
    until: Instant | None = None
    """When it goes by itself, if that is known."""
    ids: tuple[str, ...] = ()
    """The first 100 handoffs, grants or actions that it concerns."""


class Applied(Outcomes):
    """To a request with a read token, it shows the last command's subject as that now is."""

    handoff: Status | None = None
    action: ActionRecord | None = None
    grant: GrantStatus | None = None
    identity: Member | None = None
    remaining: tuple[Remaining, ...] = ()
    """After an `erase`: what is not gone yet."""
