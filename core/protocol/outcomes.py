"""The outcome of a command."""

from enum import StrEnum
from typing import Self

from ..authority.refusals import Refusal
from ..base.model import Digest, Positive, Reply
from ..policy import Need
from .batch import Submission


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    PENDING = "pending"


class Outcome(Reply):
    verdict: Verdict
    command: Digest
    verb: str
    subject: str
    state: str | None = None
    """The state of the handoff or the action just after an accepted command."""
    needed: tuple[Need, ...] = ()
    """The approvals that were still missing at that point."""
    version: Positive | None = None
    head: Digest | None = None
    """The hash of the last event that it caused."""
    repeat: bool = False
    """Whether the command or its idempotency key was seen before. If so, this is the original."""
    refusal: Refusal | None = None

    @classmethod
    def for_submission(cls, submission: Submission, verdict: Verdict, **details: object) -> Self:
        command = submission.command
        names = {"command": submission.digest, "verb": command.verb, "subject": command.subject}
        return cls.model_validate({"verdict": verdict, **names, **details})
