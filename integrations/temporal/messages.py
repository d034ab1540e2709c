"""The payloads in the caller's workflow history. Any data converter can carry dataclasses."""

from dataclasses import dataclass
from typing import Any, Literal

Verb = Literal["verify", "rework", "cancel", "revoke", "escalate"]


@dataclass(frozen=True)
class Step:
    handoff: str
    verb: Verb
    reason: str | None = None
    version: int | None = None
    """The version of the result that is verified or sent back."""


@dataclass(frozen=True)
class Signed:
    """A signed request, and the workflow to send it to."""

    handoff: str
    """The handoff's id, which is also its workflow id."""
    task_queue: str
    signal: str
    request: dict[str, Any]
    """The signal's one argument. A create also serves as the workflow's input."""
    summary: str | None = None


@dataclass(frozen=True)
class Returned:
    """A result whose signatures have been checked, but which may not be verified yet.

    `ours_to_verify` is true if the handoff waits for this workflow's identity to verify it.
    """

    output: Any
    evidence: list[Any]
    notes: dict[str, Any]
    version: int
    ours_to_verify: bool


@dataclass(frozen=True)
class Finished:
    """A verified handoff: its id, its result and its receipt."""

    handoff: str
    output: Any
    evidence: list[Any]
    notes: dict[str, Any]
    receipt: dict[str, Any]
    """The receipt, as the envelope that the service signed."""
