"""`decide`: the one path of every command, in the API, the workflow and the bundle check."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from . import limits
from .authentication import authenticate, require_attachments, require_valid
from .batch import Batch, Submission
from .commands import HandoffCommand
from .events import RULES_VERSION, Event, Fact
from .handoff import Handoff, evolve
from .handoff_rules import handoff_facts, is_overdue, moved
from .lifecycle import State
from .outcomes import Outcome, Verdict
from .refusals import Code, Refusal, Refused, refuse
from .registry import Identity
from .registry_rules import registry_fact
from .standing import Standing
from .text import quoted


@dataclass(frozen=True)
class Decision:
    submission: Submission
    outcome: Outcome
    events: tuple[Event, ...] = ()
    authentic: bool = True
    """If not, anyone could have sent it, and its refusal must not bind the signer."""


def decide(
    handoff: Handoff | None, batch: Batch, standing: Standing, now: datetime
) -> tuple[Decision, ...]:
    """Events or a refusal for each command, in order. Those behind a refusal are skipped."""
    try:
        for submission in batch.submissions:
            signer = authenticate(submission.envelope, submission.command, standing.signer)
            require_attachments(submission)
    except Refused as forged:
        return tuple(
            Decision(each, _refusal(each, forged.refusal), authentic=False)
            for each in batch.submissions
        )

    decisions: list[Decision] = []
    stopped = False
    for submission in batch.submissions:
        try:
            if earlier := _earlier_outcome(submission, standing):
                decision = Decision(submission, earlier)
            elif stopped:
                raise refuse(Code.SKIPPED, "a command before it was refused", "Mend that one.")
            else:
                decision, handoff = _accept(handoff, submission, signer, standing, now)
        except Refused as no:
            decision = Decision(submission, _refusal(submission, no.refusal))
        stopped = stopped or decision.outcome.verdict is Verdict.REFUSED
        decisions.append(decision)
    return tuple(decisions)


def expire(handoff: Handoff, now: datetime) -> tuple[Event, ...]:
    """What the passing of time alone causes."""
    if not is_overdue(handoff, now):
        return ()
    return (_event(handoff.tenant, handoff.id, handoff, moved(State.EXPIRED), now),)


def events_of(decisions: tuple[Decision, ...]) -> tuple[Event, ...]:
    return tuple(event for decision in decisions for event in decision.events)


def _earlier_outcome(submission: Submission, standing: Standing) -> Outcome | None:
    # A refusal is final, so that a queued copy cannot apply after its sender was told no.
    if answer := standing.answered.get(submission.digest):
        return answer.but(repeat=True)
    used = standing.used_keys.get(submission.command.key)
    if used is None:
        return None
    if used.fingerprint != submission.fingerprint:
        raise refuse(
            Code.KEY_REUSED,
            f"the idempotency key {quoted(submission.command.key)} was used for other content",
            "Use a new key for a new request, or send the first content again.",
        )
    return used.outcome.but(repeat=True)


def _accept(
    handoff: Handoff | None,
    submission: Submission,
    signer: Identity,
    standing: Standing,
    now: datetime,
) -> tuple[Decision, Handoff | None]:
    command = submission.command
    now = max(now, handoff.updated_at) if handoff else now  # clocks can step back
    for moment in (now, standing.as_of):
        require_valid(command, moment, limits.COMMAND_VALIDITY)
    cause = {
        "actor": signer.name,
        "command": submission.digest,
        "attachments": "intact" if command.attached else None,
    }
    events: list[Event] = []
    if isinstance(command, HandoffCommand):
        for fact in handoff_facts(handoff, command, signer, standing, now):
            events.append(_event(command.tenant, command.subject, handoff, fact, now, **cause))
            handoff = evolve(handoff, events[-1])
            cause = {"command": submission.digest}
    else:
        fact = registry_fact(command, signer, standing, now)
        events.append(_event(command.tenant, command.subject, None, fact, now, **cause))
    outcome = Outcome.for_(
        submission,
        Verdict.ACCEPTED,
        state=handoff.state if handoff else None,
        version=events[-1].version,
        head=events[-1].hash,
    )
    return Decision(submission, outcome, tuple(events)), handoff


def _event(
    tenant: str, subject: str, after: Handoff | None, fact: Fact, now: datetime, **cause: Any
) -> Event:
    return Event(
        tenant=tenant,
        subject=subject,
        number=after.events + 1 if after else 1,
        previous=after.head if after else None,
        version=after.version + 1 if after else 1,
        at=now,
        rules=RULES_VERSION,
        fact=fact,
        **cause,
    )


def _refusal(submission: Submission, refusal: Refusal) -> Outcome:
    return Outcome.for_(submission, Verdict.REFUSED, refusal=refusal)
