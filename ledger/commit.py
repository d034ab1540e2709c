"""The one way in which anything is written: decide again under the lock, then store.

Each function here is one transaction. A crash before its end leaves nothing; a crash after it
leaves everything, and the retry finds the outcome already stored.
"""

from datetime import UTC, datetime

from sqlalchemy import Connection, insert

from ..core.batch import Batch
from ..core.decide import Decision, decide, events_of, expire
from ..core.envelope import Envelope
from ..core.events import Event
from ..core.handoff import Handoff
from ..core.keys import PrivateKey
from ..core.model import Frozen
from ..core.receipt import sign_receipt
from ..core.refusals import Refused
from ..core.registry import Identity
from ..core.standing import Inquiry, Standing
from ..core.times import Instant, instant
from ..core.trust import Trust
from . import lookups
from .appending import append, keep_command, store_handoff, store_in_registry, store_receipt
from .refusal_log import note_answer
from .tables import tenants


class Change(Frozen):
    """What a workflow decided, for the ledger to confirm and store."""

    tenant: str
    handoff: str
    previous: str | None
    """The hash of the last event that the workflow knew."""
    at: Instant
    events: tuple[str, ...]
    """The hashes of the events decided on. A refusal has none."""


class Committed(Frozen):
    events: tuple[Event, ...]
    receipt: Envelope | None


class Record(Frozen):
    handoff: Handoff | None
    receipt: Envelope | None


def record(db: Connection, handoff_id: str) -> Record:
    return Record(handoff=lookups.handoff(db, handoff_id), receipt=lookups.receipt(db, handoff_id))


def commit(
    db: Connection, change: Change, batch: Batch | None, service_key: PrivateKey
) -> Committed | None:
    """Store the change. Or store nothing and return None, if it rests on a stale view.

    That covers a workflow that was reset, a standing that changed, and a retry of a commit that
    did get through. In each case the caller reloads and decides again. With no batch, a
    deadline is the cause.
    """
    before = lookups.handoff(db, change.handoff)
    if (before.head if before else None) != change.previous:
        return None
    decisions: tuple[Decision, ...] = ()
    if batch is None:
        events = expire(before, change.at) if before else ()
    else:
        decisions = _decide(db, before, batch, change.at)
        events = events_of(decisions)
    if tuple(event.hash for event in events) != change.events:
        return None

    after, receipt = before, None
    if events:
        after = store_handoff(db, before, events, append(db, events))
        if receipt := sign_receipt(after, service_key):
            store_receipt(db, after, receipt)
    _keep(db, decisions, after)
    return Committed(events=events, receipt=receipt)


def commit_refusals(db: Connection, batch: Batch) -> tuple[Handoff | None, tuple[Decision, ...]]:
    """Make a dry run's refusals final. If the commands can now apply, store nothing."""
    handoff, decisions = dry_run(db, batch)
    if not events_of(decisions):
        _keep(db, decisions, handoff)
    return handoff, decisions


def commit_to_registry(db: Connection, batch: Batch) -> tuple[Decision, ...]:
    """Identities, grants and the policy need no workflow."""
    return _register(db, _decide(db, None, batch, _now()))


def found_tenant(db: Connection, trust: Trust, founder: Identity, *batches: Batch) -> None:
    """Create a tenant from its first admin's own enrolment, and what that admin signed next."""
    db.execute(insert(tenants), {"name": trust.tenant, "trust": trust.text()})
    enrolment, *others = batches
    now = _now()
    decisions = [*_register(db, decide(None, enrolment, Standing.of_founder(founder, now), now))]
    for batch in others:
        decisions += commit_to_registry(db, batch)
    for decision in decisions:
        if decision.outcome.refusal:
            raise Refused(decision.outcome.refusal)


def dry_run(db: Connection, batch: Batch) -> tuple[Handoff | None, tuple[Decision, ...]]:
    handoff = lookups.handoff(db, batch.first.subject)
    return handoff, _decide(db, handoff, batch, _now())


def _decide(
    db: Connection, handoff: Handoff | None, batch: Batch, at: datetime
) -> tuple[Decision, ...]:
    return decide(handoff, batch, lookups.standing(db, Inquiry.about(batch)), at)


def _register(db: Connection, decisions: tuple[Decision, ...]) -> tuple[Decision, ...]:
    for event in events_of(decisions):
        store_in_registry(db, event, append(db, (event,)))
    _keep(db, decisions, None)
    return decisions


def _keep(db: Connection, decisions: tuple[Decision, ...], handoff: Handoff | None) -> None:
    for decision in decisions:
        if decision.events:
            keep_command(db, decision)
        else:
            note_answer(db, decision, handoff, _now())


def _now() -> datetime:
    return instant(datetime.now(UTC))
