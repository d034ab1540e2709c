"""What the service tells only a guard."""

from ..base.model import Reply


class Salts(Reply):
    """The HMAC keys of a guard's calls. They are in no event, command or export."""

    link: str | None
    """The salt shared by all who act under the link. None once the link is erased."""
    signer: str
    """The reader's own salt, for calls with an idempotency key. It is kept permanently."""
    has_v1_actions: bool = False
    """Whether the reader took actions under the unsalted keys of release 1."""


class DeliveryStatus(Reply):
    delivered: bool
    """Whether one of the reader's guards has since closed with the action's result delivered."""
