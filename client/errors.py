"""What only a client can run into."""

from typing import TYPE_CHECKING

from ..core.base.errors import HandoffError

if TYPE_CHECKING:
    from ..core.protocol.batch import Batch
    from ..core.state.action import ActionRecord
    from ..core.views.replies import Status


class Unreachable(HandoffError):
    """The service gave no answer in time. A command that was sent may still apply, once."""

    key: str | None = None
    """If a command may have applied: its key. The same call with this `key` cannot apply twice."""
    subject: str | None = None
    """With `key`: the id of the handoff, grant or action that the command is for."""


class Unfinished(HandoffError):
    """The handoff ended or was sent back short of what was awaited. `status` says how."""

    def __init__(self, status: "Status") -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"Handoff {self.status.id} did not finish: {self.status.last}. {self.status.outlook}"


class OutcomeUnknown(HandoffError):
    """The same action began before, and nobody knows how it ended. So the tool was not run."""

    def __init__(self, action: "ActionRecord") -> None:
        super().__init__(action)
        self.action = action

    def __str__(self) -> str:
        action, mend = self.action, "To do it once more all the same, give it another key."
        if action.due:
            mend = f"Find out, then run: handoff settle {action.id} --done (or --not-done)"
        return (
            f"This {action.terms.capability} may have happened already, and was not run again:"
            f" {action.id} is {action.state}. {mend}"
        )


class NothingHappened(Exception):
    """A tool or its check raises this when the effect did not happen and no longer can."""

    _fresh = True
    """False once it has left a guarded tool: it says nothing about a tool that called that one."""


class NeedsRework(HandoffError):
    """The result failed the service's inspection. The handoff still runs: mend it, and complete."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The result was not accepted: {reason}.")
        self.reason = reason


class Pending(HandoffError):
    """A call waits for approval, longer than its caller can. The same call picks it up again."""

    def __init__(self, action: "ActionRecord") -> None:
        super().__init__(action)
        self.action = action

    def __str__(self) -> str:
        return (
            f"This call is pending, as {self.action.id}, and has not run. A person must approve it"
            f" (handoff approve {self.action.id}). Make the same call again later."
        )


class Unsent(Exception):
    """A client that withholds its writes has signed one."""

    def __init__(self, batch: "Batch", url: str) -> None:
        self.batch, self.url = batch, url
