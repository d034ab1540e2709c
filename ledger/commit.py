"""The one way in which anything is written: decide again under the lock, then store.

Each function here is one transaction. A crash before its end leaves nothing; a crash after it
leaves everything, and the retry finds the outcome already stored.
"""

from datetime import UTC, datetime

from sqlalchemy import Connection, insert
from sqlalchemy.exc import IntegrityError

from ..core.action import ActionRecord
from ..core.batch import Batch
from ..core.commands import LinkCommand
from ..core.decide import Decision, decide, events_of, lapse
from ..core.envelope import Envelope, PayloadType, sign
from ..core.events import Event
from ..core.gathering import favourable, surroundings
from ..core.handoff import Handoff
from ..core.ids import is_grant
from ..core.lifecycle import State
from ..core.model import Frozen
from ..core.receipt import receipt_of
from ..core.refusals import Code, Refused, refuse
from ..core.registry import Identity
from ..core.service_keys import Keyring
from ..core.standing import Finding, Standing
from ..core.times import Instant, instant
from ..core.trust import Trust
from . import lookups
from .appending import keep_commands, prepare_positions
from .locks import lock_tenant, lock_tree
from .lookups import Stored
from .refusal_log import note_answer
from .storing import store, store_receipt
from .tables import tenants
from .wakeups import announce, command_topic

Findings = dict[str, Finding]


class Change(Frozen):
    """What a workflow decided, for the ledger to confirm and store."""

    tenant: str
    handoff: str
    previous: str | None
    """The hash of the last event that the workflow knew."""
    at: Instant
    events: tuple[str, ...]
    """The hashes of the events decided on. A refusal has none."""
    findings: Findings = {}
    """The outside engine is asked once, before any lock is taken."""
    interrupted: bool = False


class Committed(Frozen):
    events: tuple[Event, ...]
    """The handoff's own. Those of its actions do not change its state."""
    receipt: Envelope | None


class Record(Frozen):
    handoff: Handoff | None
    receipt: Envelope | None
    standing: Standing | None
    """By which to tell whether something has happened to it with no command."""


def record(db: Connection, handoff_id: str) -> Record:
    handoff = lookups.handoff(db, handoff_id)
    if handoff is None:
        return Record(handoff=None, receipt=None, standing=None)
    standing = surroundings(Stored(db, handoff.tenant), handoff, _now())
    return Record(handoff=handoff, receipt=lookups.receipt(db, handoff_id), standing=standing)


def commit(
    db: Connection, change: Change, batch: Batch | None, keyring: Keyring
) -> Committed | None:
    """Store the change. Or store nothing and return None, if it rests on a stale view.

    That covers a workflow that was reset, a standing that changed, and a retry of a commit that
    did get through. In each case the caller reloads and decides again. With no batch, the cause
    is a lapse.
    """
    decisions: tuple[Decision, ...] = ()
    if batch is None:
        lock_tree(db, change.tenant, change.handoff)
        before = lookups.handoff(db, change.handoff)
        events = _lapse(Stored(db, change.tenant), change.handoff, change.at, change.interrupted)
    else:
        before, decisions = _decide_under_lock(db, batch, change.findings, change.at)
        events = events_of(decisions)
    if (before.head if before else None) != change.previous:
        return None
    if tuple(event.hash for event in events) != change.events:
        return None

    after, receipt = _keep(db, before, events, decisions), None
    own = tuple(event for event in events if event.subject == change.handoff)
    if own and after and after.state is State.VERIFIED:
        stored = Stored(db, change.tenant)
        key = keyring.signer(stored.service_keys()).key
        receipt = sign(PayloadType.RECEIPT, receipt_of(after, stored), key)
        store_receipt(db, after, receipt)
    return Committed(events=own, receipt=receipt)


def commit_refusals(db: Connection, batch: Batch) -> tuple[Handoff | None, tuple[Decision, ...]]:
    """Make a dry run's refusals final. If any of the commands can now apply, store nothing."""
    handoff, decisions = _decide_under_lock(db, batch, favourable(batch))
    if not events_of(decisions):
        _keep(db, handoff, (), decisions)
    return handoff, decisions


def commit_directly(
    db: Connection, batch: Batch, findings: Findings | None = None
) -> tuple[Decision, ...]:
    """For what needs no workflow: the registry, actions under a grant, and notes on a link."""
    _, decisions = _decide_under_lock(db, batch, findings or {})
    _keep(db, None, events_of(decisions), decisions)
    return decisions


def commit_lapse(db: Connection, tenant: str, subject: str, at: datetime | None = None) -> None:
    """For a grant or an action. A handoff's lapse is its workflow's to decide."""
    stored = Stored(db, tenant)
    if is_grant(subject):
        lock_tenant(db, tenant)
    elif isinstance(action := stored.subject(subject), ActionRecord):
        lock_tree(db, tenant, action.link)
    _keep(db, None, _lapse(stored, subject, at or _now()), ())


def found_tenant(
    db: Connection, trust: Trust, founder: Identity, *batches: Batch, own: bool = False
) -> None:
    """Create a tenant from its first admin's own enrolment, and what that admin signed next."""
    row = {"name": trust.tenant, "trust": trust.text(), "own": own or None}
    try:
        db.execute(insert(tenants), row)
    except IntegrityError:
        raise refuse(Code.ALREADY_EXISTS, "the tenant has been set up", "Use it.") from None
    prepare_positions(db, trust.tenant)
    enrolment, *others = batches
    now = _now()
    decisions = decide(None, enrolment, Standing.of_founder(founder, now), now)
    _keep(db, None, events_of(decisions), decisions)
    for batch in others:
        decisions += commit_directly(db, batch)
    for decision in decisions:
        if decision.outcome.refusal:
            raise Refused(decision.outcome.refusal)


def dry_run(db: Connection, batch: Batch) -> tuple[Handoff | None, Standing, tuple[Decision, ...]]:
    handoff, standing = lookups.standing(db, batch)
    return (
        handoff,
        standing,
        decide(handoff, batch, standing.but(findings=favourable(batch)), _now()),
    )


def _decide_under_lock(
    db: Connection, batch: Batch, findings: Findings, at: datetime | None = None
) -> tuple[Handoff | None, tuple[Decision, ...]]:
    first = batch.first
    if first.workflow or isinstance(first, LinkCommand):
        lock_tree(db, first.tenant, first.venue, batch)
    else:
        lock_tenant(db, first.tenant)
    handoff, standing = lookups.standing(db, batch, locking=True)
    return handoff, decide(handoff, batch, standing.but(findings=findings), at or _now())


def _lapse(
    stored: Stored, subject_id: str, at: datetime, interrupted: bool = False
) -> tuple[Event, ...]:
    if (subject := stored.subject(subject_id)) is None:
        return ()
    standing = surroundings(stored, subject, at).but(interrupted=interrupted)
    return lapse(stored.tenant, subject, standing, at)


def _keep(
    db: Connection,
    handoff: Handoff | None,
    events: tuple[Event, ...],
    decisions: tuple[Decision, ...],
) -> Handoff | None:
    if events:
        handoff = store(db, handoff, events)
    if accepted := [decision for decision in decisions if decision.events]:
        keep_commands(db, accepted)
    for decision in decisions:
        command = decision.submission.command
        announce(db, (command.tenant,), (command.tenant, command.venue))
        announce(db, command_topic(command.tenant, decision.submission.digest))
        if not decision.events:
            note_answer(db, decision, handoff, _now())
    return handoff


def _now() -> datetime:
    return instant(datetime.now(UTC))
