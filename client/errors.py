"""What only a client can run into."""

from typing import TYPE_CHECKING

from ..core.errors import HandoffError

if TYPE_CHECKING:
    from ..core.replies import Status


class Unreachable(HandoffError):
    """The service gave no answer in time. A command that was sent may still apply, once."""


class Unfinished(HandoffError):
    """The handoff ended or was sent back short of what was awaited. `status` says how."""

    def __init__(self, status: "Status") -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"Handoff {self.status.id} did not finish: {self.status.last}. {self.status.outlook}"
