"""What a client asks to watch on one shared stream."""

from typing import Annotated

from pydantic import Field

from ..base import limits
from ..base.model import ActionId, Frozen, HandoffId, LinkId
from ..crypto.keys import KeyId

WATCHED_ITEMS = 1_000  # on one stream

Cursor = Annotated[int, Field(ge=0, le=limits.LARGEST_INTEGER)]


class WatchedLink(Frozen):
    """Confirm that a link's chain is live: at once, on each change, and at an interval."""

    link: LinkId
    every: float = Field(2, ge=0.1, le=2)
    """The most seconds between two confirmations."""
    key: KeyId | None = None
    """Also halt if this key is revoked."""


class WatchedHandoff(Frozen):
    """Wait until a handoff has an event past the cursor, or can no longer be read."""

    handoff: HandoffId
    after: Cursor


class WatchedAction(Frozen):
    """Wait until an action has left a state, or can no longer be read."""

    action: ActionId
    unless: str = Field(max_length=32)


class WatchedOffers(Frozen):
    """Wait until a handoff that is offered to you has an event past the cursor."""

    offers_after: Cursor


Watched = WatchedLink | WatchedHandoff | WatchedAction | WatchedOffers


class Watchlist(Frozen):
    items: tuple[Watched, ...] = Field(min_length=1, max_length=WATCHED_ITEMS)
