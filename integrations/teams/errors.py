"""The errors that stop a run, and those that go to its model."""

from ...client import HandoffError, InvalidInput, Refused, Unfinished, Unreachable
from ...client.errors import Pending
from ...core.state.action import ActionRecord
from ...core.views.replies import Status


class Paused(HandoffError):
    """A run has to wait for someone else. `status` is the handoff or the action that it awaits."""

    def __init__(self, status: Status | ActionRecord) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        status = self.status
        outlook = status.outlook if isinstance(status, Status) else "It waits for approval."
        return f"The run is paused at {status.id}. {outlook}"


class NotDone(Unfinished):
    """A handoff ended without a result. The text is written for the sender's model."""

    def __str__(self) -> str:
        status = self.status
        part = " It may have done part of the work." * status.has_run
        return f"Not done by {status.packet.receiver}: {status.last}.{part}"


class Unanswered(HandoffError):
    """A model was asked, and its run stopped before it had answered."""


class ConcurrentRun(Refused):
    """Another run is active in the same conversation."""


class ChangedTerms(InvalidInput):
    """The team file no longer says what a paused run's handoff says."""


def outside_a_turn() -> InvalidInput:
    return InvalidInput(
        "This agent works under signed handoffs, and was run outside a turn. Run it, and read its"
        " stream, within `with handoffs.turn(conversation)` in the same thread or task, or run it"
        " through its Team."
    )


def stops_the_run(error: BaseException) -> bool:
    """Return whether the run must stop with its handoffs left open, for another to go on."""
    return isinstance(error, Unreachable | Paused | Pending | ConcurrentRun | ChangedTerms)


def is_for_the_model(error: BaseException) -> bool:
    """Return whether the model gets this error as a tool's result."""
    return isinstance(error, HandoffError) and not stops_the_run(error)
