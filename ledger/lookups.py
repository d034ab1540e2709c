"""Looking up single rows by key, and loading the decision context.

Every command runs these several times, so their statements are built once, at import.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, Select, bindparam, func, literal, select, union_all

from ..core.authority.templates import Template
from ..core.base import limits
from ..core.base.caching import cached
from ..core.base.ids import BY_LOGIN, SANDBOX, SERVICE, identity_subject, is_action, is_handoff
from ..core.base.model import Frozen
from ..core.base.times import instant, to_iso
from ..core.crypto.envelope import Envelope
from ..core.identity.members import Member
from ..core.identity.service_keys import ServiceKeys
from ..core.identity.trust import Trust
from ..core.policy import Approval, Policy, RateUsage
from ..core.protocol.batch import Batch
from ..core.protocol.events import Event, Head, ServiceRotated
from ..core.protocol.logins import CONFIRMED_TO_SIGN, LiveLogin
from ..core.protocol.outcomes import Outcome
from ..core.rules.decision_context import CheckResults, DecisionContext, TenantContext, load_context
from ..core.rules.records import UsedIdempotencyKey
from ..core.state.action import ActionRecord
from ..core.state.grant import Grant
from ..core.state.handoff import Handoff
from ..core.state.invitations import InvitationUse, last_invitation_use
from ..core.state.transfers import current_transfers
from ..core.terms.budgets import Balance
from ..core.terms.chains import LinkState, Revocation
from ..core.terms.freshness import SourceState
from .auth import expiring_tokens, logins
from .db import tables
from .db.locks import lock_rates
from .db.statements import run, scalar
from .db.tables import answers, budgets, commands, events, handoffs, identities, links, rate_uses

M = TypeVar("M", bound=Frozen)
V = TypeVar("V", bound=Handoff | ActionRecord)
Query = Select[*tuple[Any, ...]]

_NAMES_TO_SUGGEST_FROM = 500


def _find(*columns: Column[Any], by: str, among: str | None = None) -> Query:
    """Build a query with `=` on each column in `by`, and `IN` on `among`, bound by column name."""
    table = columns[0].table
    query = select(*columns).filter_by(**{name: bindparam(name) for name in by.split()})
    return query.where(table.c[among].in_(bindparam(among))) if among else query


def _chain() -> Query:
    own = _find(links.c.parent, links.c.body, by="tenant id").add_columns(literal(0).label("up"))
    below = own.cte("below", recursive=True)
    above = select(links.c.parent, links.c.body, below.c.up + 1).where(links.c.id == below.c.parent)
    chain = below.union_all(above)
    return select(chain.c.body).order_by(chain.c.up.desc())


def _newest(query: Query, by: Column[Any]) -> Query:
    return query.order_by(by.desc()).limit(1)


_HANDOFF = _find(handoffs.c.body, by="id")
_RECEIPT = _find(handoffs.c.receipt, by="id")
_HEARTBEAT = _find(handoffs.c.heartbeat, by="tenant id")
_TRUST = _find(tables.tenants.c.trust, by="name")
_MEMBERS = _find(identities.c.name, identities.c.body, by="tenant", among="name")
_ROSTER = _find(identities.c.name, identities.c.body, by="tenant")
_NAMES = _find(identities.c.name, by="tenant").limit(_NAMES_TO_SUGGEST_FROM)
_GROUP = _find(tables.memberships.c.identity, by="tenant team").limit(limits.GROUP_MEMBERS + 1)
_KEY_HOLDER = _find(tables.public_keys.c.identity, by="tenant", among="id")
_REVOCATIONS = _find(*tables.revocations.c["support", "body"], by="tenant", among="support")
_POLICY = _newest(_find(tables.policies.c.body, by="tenant"), tables.policies.c.version)
_TEMPLATE = _find(tables.templates.c.body, by="tenant name version")
_TEMPLATES = _find(tables.templates.c.body, by="tenant name")
_NEWEST_TEMPLATE = _newest(_TEMPLATES, tables.templates.c.version)
_SOURCES = _find(*tables.sources.c["name", "body"], by="tenant", among="name")
_DESTINATION = _find(tables.destinations.c.name, by="tenant name")
_GRANT = _find(tables.grants.c.body, by="tenant id")
_TRANSFERS = _find(links.c.body, by="tenant parent").where(links.c.is_transfer.is_(True))
_OPEN_CHILD = _find(links.c.id, by="parent").where(links.c.is_open.is_(True)).limit(1)
WITH_RECEIPTS = select(*handoffs.c["id", "body", "receipt"])
_CHILDREN = WITH_RECEIPTS.where(handoffs.c.id.in_(_find(links.c.id, by="parent")))
_CHAIN = _chain()
_BUDGET_COLUMNS = budgets.c.keys()
_BUDGETS = _find(*budgets.c, by="tenant link")
_BALANCES = _BUDGETS.order_by(budgets.c.counter)
# Sort as Python does, whatever the database's collation, because this is the lock order.
_LOCKED_BALANCES = _BUDGETS.order_by(budgets.c.counter.collate("C")).with_for_update()
_ACTIONS = _find(*tables.actions.c["id", "body"], by="tenant", among="id")
_APPOINTED = _find(tables.appointments.c.key, by="tenant link guard").limit(1)
_RECENT = (
    _find(rate_uses.c.rule, by="tenant agent")
    .add_columns(func.count(), func.min(rate_uses.c.until))
    .where(rate_uses.c.until > bindparam("now"))
    .group_by(rate_uses.c.rule)
)
_EVENTS_OF_TYPE = _find(events.c.body, by="tenant subject type").order_by(events.c.number)
_LAST_EVENT = _newest(_find(events.c.body, by="tenant subject"), events.c.number)
# The `+ 0` stops SQLite from choosing the log's index, and so reading the whole log.
_LAST_EVENT_WITHIN = _LAST_EVENT.where(events.c.cursor + 0 <= bindparam("upto"))
_USED_KEYS = _find(*commands.c["key", "fingerprint", "outcome"], by="tenant signer", among="key")
_ANSWERED = _find(answers.c.digest, answers.c.outcome, by="tenant signer", among="digest")
_OUTCOMES = union_all(
    _find(commands.c.digest, commands.c.outcome, by="tenant signer", among="digest"), _ANSWERED
)


def handoff(db: Connection, handoff_id: str) -> Handoff | None:
    return _parsed(Handoff, scalar(db, _HANDOFF, {"id": handoff_id}))


def receipt(db: Connection, handoff_id: str) -> Envelope | None:
    return _parsed(Envelope, scalar(db, _RECEIPT, {"id": handoff_id}))


def trust(db: Connection, tenant: str) -> Trust | None:
    return _parsed(Trust, scalar(db, _TRUST, {"name": tenant}))


def own_tenant(db: Connection) -> str | None:
    """Return the service's own tenant, as opposed to its sandboxes, or None before bootstrap."""
    name: str | None = db.scalar(select(tables.tenants.c.name).where(tables.tenants.c.own))
    return name


def trust_pinned_by(db: Connection, pin: str) -> Trust | None:
    """Return the trust file whose fingerprint starts with these hex digits."""
    column = tables.tenants.c.trust
    return _parsed(Trust, db.scalar(select(column).where(column.contains(f'"sha256:{pin}'))))


def service_keys(db: Connection, tenant: str) -> ServiceKeys | None:
    """Return the service's current keys, or None if there is no such tenant."""
    first = scalar(db, _TRUST, {"name": tenant})
    rotation = scalar(db, _LAST_EVENT, {"tenant": tenant, "subject": SERVICE})
    return _service_keys(rotation, first) if first else None


def identity(db: Connection, tenant: str, name: str) -> Member | None:
    return SqlRecords(db, tenant).members([name]).get(name)


def outcomes(
    db: Connection, tenant: str, signer: str, digests: Sequence[str]
) -> dict[str, Outcome]:
    """Return the outcomes, by digest, of those of the signer's commands that are decided."""
    rows = run(db, _OUTCOMES, {"tenant": tenant, "signer": signer, "digest": digests})
    return {digest: parsed(outcome, Outcome) for digest, outcome in rows}


def load_decision_context(
    db: Connection, batch: Batch, checks: CheckResults, locking: bool = False
) -> tuple[Handoff | None, DecisionContext]:
    """Return the handoff whose workflow the batch is for, if any, and the decision context."""
    first = batch.first
    found = handoff(db, first.workflow) if first.workflow else None
    ours = found if found and found.tenant == first.tenant else None
    records = SqlRecords(db, first.tenant, locking)
    ctx = load_context(records, instant(datetime.now(UTC)), batch, ours)
    ctx.check_results = checks
    return found, ctx


@dataclass(frozen=True)
class SqlRecords:
    """One tenant's `Records`. With `locking`, rates and balances are locked until the commit."""

    db: Connection
    tenant: str
    locking: bool = False

    def members(self, names: Sequence[str]) -> dict[str, Member]:
        return self._by_name(Member, _MEMBERS, name=names)

    def login(self, member: Member) -> LiveLogin | None:
        policy = self.policy()
        rules = policy.login if policy else None
        return logins.find_live(self.db, self.tenant, member.login, rules)

    def is_logged_in(self, member: Member) -> bool:
        return self.login(member) is not None

    def is_confirmed(self, member: Member, now: datetime) -> bool:
        login = self.login(member)
        return login is not None and login.is_confirmed(CONFIRMED_TO_SIGN, now)

    def expired_login_votes(
        self, votes: Sequence[Approval], voters: Mapping[str, Member]
    ) -> tuple[str, ...]:
        return tuple(
            each.command
            for each in votes
            if each.approver.endswith(BY_LOGIN)
            and ((login := self.login(voters[each.approver])) is None or login.since > each.at)
        )

    def recounted(self, subject: V) -> V:
        """Return the handoff or action for display, with only the votes that still count."""
        return TenantContext(self, datetime.now(UTC)).recounted(subject)

    def is_invited(self, name: str) -> bool:
        return bool(expiring_tokens.open_invitations(self.db, self.tenant, name))

    def last_invitation_use(self, name: str) -> InvitationUse | None:
        if (member := self.members([name]).get(name)) is None:
            return None
        rows = self._rows(_EVENTS_OF_TYPE, subject=identity_subject(name), type="rotated")
        return last_invitation_use(member, (Event.model_validate_json(it) for (it,) in rows[::-1]))

    def has_destination(self, name: str) -> bool:
        return self._one(_DESTINATION, name=name) is not None

    def group(self, name: str) -> tuple[str, ...]:
        return tuple(sorted(member for (member,) in self._rows(_GROUP, team=name)))

    def roster(self) -> dict[str, Member]:
        return self._by_name(Member, _ROSTER)

    def names(self) -> tuple[str, ...]:
        return tuple(name for (name,) in self._rows(_NAMES))

    def key_holder(self, keys: Sequence[str]) -> str | None:
        return self._one(_KEY_HOLDER, id=keys)

    def revocations(self, dependencies: Sequence[str]) -> dict[str, Revocation]:
        return self._by_name(Revocation, _REVOCATIONS, support=dependencies)

    def service_lineage(self) -> list[ServiceKeys]:
        rows = self._rows(_EVENTS_OF_TYPE, subject=SERVICE, type="service_rotated")
        first = self._one(_TRUST, name=self.tenant)
        return [_service_keys(None, first), *(_service_keys(body, first) for (body,) in rows)]

    def service_keys(self, upto: int | None = None) -> ServiceKeys:
        """Return the current keys, or those in use when the log had `upto` entries."""
        query = _LAST_EVENT if upto is None else _LAST_EVENT_WITHIN
        rotation = self._one(query, subject=SERVICE, upto=upto)
        return _service_keys(rotation, self._one(_TRUST, name=self.tenant))

    def policy(self) -> Policy | None:
        return _policy(self._one(_POLICY))

    def template(self, name: str, version: int | None) -> Template | None:
        if version is None:
            return _parsed(Template, self._one(_NEWEST_TEMPLATE, name=name))
        return _parsed(Template, self._one(_TEMPLATE, name=name, version=version))

    def handoff(self, handoff_id: str) -> Handoff | None:
        found = handoff(self.db, handoff_id)
        return found if found and found.tenant == self.tenant else None

    def grant(self, grant_id: str) -> Grant | None:
        return _parsed(Grant, self._one(_GRANT, id=grant_id))

    def subject(self, subject: str) -> Handoff | Grant | ActionRecord | None:
        if is_action(subject):
            return self.actions([subject]).get(subject)
        return self.handoff(subject) if is_handoff(subject) else self.grant(subject)

    def chain(self, link_id: str) -> tuple[LinkState, ...]:
        return tuple(parsed(body, LinkState) for (body,) in self._rows(_CHAIN, id=link_id))

    def has_open_child(self, link_id: str) -> bool:
        return self._one(_OPEN_CHILD, parent=link_id) is not None

    def children(self, handoff_id: str) -> Iterator[tuple[Handoff, str | None]]:
        return with_receipts(self._rows(_CHILDREN, parent=handoff_id))

    def balances(self, link_id: str) -> dict[str, Balance]:
        locking = self.locking and self.db.dialect.name != "sqlite"
        rows = self._rows(_LOCKED_BALANCES if locking else _BALANCES, link=link_id)
        found = (dict(zip(_BUDGET_COLUMNS, row, strict=True)) for row in rows)
        return {each["counter"]: Balance.model_validate(each) for each in found}

    def actions(self, action_ids: Sequence[str]) -> dict[str, ActionRecord]:
        return self._by_name(ActionRecord, _ACTIONS, id=action_ids)

    def appointed(self, link_id: str, guard: str) -> bool:
        return self._one(_APPOINTED, link=link_id, guard=guard) is not None

    def recent(self, agent: str, now: datetime) -> dict[str, RateUsage]:
        if self.locking:
            lock_rates(self.db, self.tenant, agent)
        rows = self._rows(_RECENT, agent=agent, now=to_iso(now))
        return {rule: RateUsage(count=count, frees_at=first) for rule, count, first in rows}

    def sources(self, names: Sequence[str]) -> dict[str, SourceState]:
        return self._by_name(SourceState, _SOURCES, name=names)

    def heartbeat(self, handoff_id: str) -> datetime | None:
        return instant(last) if (last := self._one(_HEARTBEAT, id=handoff_id)) else None

    def transfers(self, link: LinkState) -> tuple[LinkState, ...]:
        rows = self._rows(_TRANSFERS, parent=link.id)
        return current_transfers(link, (parsed(body, LinkState) for (body,) in rows))

    def head(self, subject: str) -> Head | None:
        last = _parsed(Event, self._one(_LAST_EVENT, subject=subject))
        return last.head if last else None

    def used_keys(self, signer: str, keys: Sequence[str]) -> dict[str, UsedIdempotencyKey]:
        return {
            key: UsedIdempotencyKey(fingerprint=fingerprint, outcome=parsed(outcome, Outcome))
            for key, fingerprint, outcome in self._rows(_USED_KEYS, signer=signer, key=keys)
        }

    def answered(self, signer: str, digests: Sequence[str]) -> dict[str, Outcome]:
        return self._by_name(Outcome, _ANSWERED, signer=signer, digest=digests)

    def _rows(self, query: Query, **given: object) -> list[tuple[Any, ...]]:
        return run(self.db, query, {"tenant": self.tenant, **given})

    def _one(self, query: Query, **given: object) -> str | None:
        found: str | None = scalar(self.db, query, {"tenant": self.tenant, **given})
        return found

    def _by_name(self, model: type[M], query: Query, **given: object) -> dict[str, M]:
        return {name: parsed(body, model) for name, body in self._rows(query, **given)}


@lru_cache(maxsize=64)
def _policy(body: str | None) -> Policy | None:
    """Parse a policy. Cached: every command needs it and its digest, and it seldom changes."""
    return _parsed(Policy, body)


def keys_with_handle(db: Connection, handle: str) -> list[tuple[str, str, str]]:
    """Return (tenant, identity, key id) for each key with this handle. A signature picks one."""
    query = select(*tables.public_keys.c["tenant", "identity", "id"]).filter_by(handle=handle)
    query = query.where(~tables.public_keys.c.tenant.startswith(SANDBOX))
    return [(row.tenant, row.identity, row.id) for row in db.execute(query)]


@lru_cache(maxsize=64)  # every reply and token needs them, and validating a trust file is slow
def _service_keys(rotation: str | None, trust: str | None) -> ServiceKeys:
    if (last := _parsed(Event, rotation)) and isinstance(last.fact, ServiceRotated):
        return last.fact.keys
    return Trust.model_validate_json(trust or "").service


@cached  # a row is read several times for each change; this saves a tenth of the service's time
def parsed(body: str, model: type[M]) -> M:
    """Parse a row's body. Only the parsing is cached: every read still goes to the database."""
    return model.model_validate_json(body)


def with_receipts(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[Handoff, str | None]]:
    """Parse rows of `WITH_RECEIPTS`, in Python's order of id whatever the database's collation."""
    for _, body, it in sorted(map(tuple, rows)):
        yield Handoff.model_validate_json(body), it and Envelope.model_validate_json(it).digest


def _parsed(model: type[M], body: str | None) -> M | None:
    return None if body is None else parsed(body, model)
