"""What a platform's history holds of a handoff. Any data converter can carry dataclasses."""

from dataclasses import dataclass
from typing import Any, Literal

Verb = Literal["verify", "rework", "cancel", "revoke", "escalate"]


@dataclass(frozen=True)
class Step:
    handoff: str
    verb: Verb
    reason: str | None = None
    version: int | None = None
    """That of the result which it judges."""


@dataclass(frozen=True)
class Signed:
    """A request, and where it goes."""

    handoff: str
    """Also the id of its workflow."""
    task_queue: str
    signal: str
    request: dict[str, Any]
    """The signal's one argument. A create also serves as the workflow's input."""
    summary: str | None = None


@dataclass(frozen=True)
class Returned:
    """A result whose signatures have been checked, and that may still have to be verified."""

    output: Any
    evidence: list[Any]
    notes: dict[str, Any]
    version: int
    ours_to_verify: bool


@dataclass(frozen=True)
class Finished:
    handoff: str
    output: Any
    evidence: list[Any]
    notes: dict[str, Any]
    receipt: dict[str, Any]
    """The envelope that the service signed."""
