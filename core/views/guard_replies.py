"""What the service tells only a guard."""

from ..base.model import Reply


class Salts(Reply):
    """The HMAC keys of a guard's calls. They are in no event, command or export."""

    link: str | None
    """Shared by all who act under the link. None once it is erased."""
    signer: str
    """The reader's own, for calls with a key. It is kept for good."""
    has_v1_actions: bool = False
    """Whether the reader took actions under the unsalted keys of release 1."""


class DeliveryStatus(Reply):
    delivered: bool
    """Whether a guard of the reader's has since closed, with the action's result delivered."""
