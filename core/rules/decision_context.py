"""Decision contexts: what the rules for each family of commands may read.

A field is loaded from `Records` when it is first read, so a rule can never mistake data that was
not loaded for an empty list of revocations. A context is usable only inside its transaction.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Any, Generic, Self, TypeVar

from ..authority import Authority
from ..authority.refusals import Code, refuse
from ..authority.templates import Template
from ..base import versions
from ..base.ids import LOGIN, is_handoff
from ..base.model import Frozen
from ..identity.members import Identity, Member
from ..identity.service_keys import ServiceKeys
from ..policy import Policy, RateUsage, Ruling, evaluate
from ..protocol.batch import Batch
from ..protocol.commands import (
    ActionStep,
    Command,
    GrantCommand,
    HandoffCommand,
    IssueGrant,
    LinkCommand,
    Proposal,
    Redeem,
    Reserve,
)
from ..protocol.events import Head
from ..protocol.logins import login_signer
from ..protocol.outcomes import Outcome
from ..protocol.packet import Packet
from ..state.action import ActionRecord
from ..state.grant import Grant
from ..state.handoff import Handoff
from ..state.votes import depends_on_votes, recounted, votes_of
from ..terms.budgets import Balance, difference
from ..terms.chains import Delegation, LinkState, Revocation, require_live
from ..terms.contract import KnownFact
from ..terms.freshness import SourceState, cap_read_times, require_fresh
from .records import Records, UsedIdempotencyKey, load_delegation

M = TypeVar("M", bound=Handoff | ActionRecord)
T = TypeVar("T")


class CheckResult(Frozen):
    """The result of a check that the rules cannot make: OPA's answer, or a result's inspection."""

    allowed: bool
    reason: str = ""


CheckResults = dict[str, CheckResult]
"""The results of external checks, by the command's idempotency key."""


class _Lazy(Generic[T]):
    """A field that is loaded once, when it is first read.

    On Python 3.11, `cached_property` holds one lock for all instances. A load can wait for another
    transaction's database lock, so that would deadlock.
    """

    def __init__(self, load: Callable[[Any], T]) -> None:
        self._load = load

    def __get__(self, ctx: object, owner: type | None = None) -> T:
        value = vars(ctx)[self._load.__name__] = self._load(ctx)
        return value


@dataclass
class TenantContext:
    """What any decision may read: the policy, identities and groups."""

    _records: Records
    as_of: datetime
    """The time of loading. Expiry is checked against it, since a command may wait for a worker."""
    _: KW_ONLY
    rules: versions.RulesVersion = versions.CURRENT
    """The rules version to decide under."""
    _members: dict[str, Member | None] = field(default_factory=dict, init=False)
    _groups: dict[str, tuple[str, ...] | None] = field(default_factory=dict, init=False)

    @_Lazy
    def policy(self) -> Policy | None:
        return self._records.policy()

    @property
    def current_policy(self) -> Policy:
        if self.policy is None:
            raise refuse(Code.NOT_ALLOWED, "the tenant has no policy", "Ask an admin to set one.")
        return self.policy

    def members(self, *names: str | None) -> dict[str, Member]:
        """Return those of the identities that exist. All that are new take one lookup."""
        if new := sorted({name for name in names if name and name not in self._members}):
            self._members.update(dict.fromkeys(new), **self._records.members(new))
        return {name: it for name in names if name and (it := self._members[name])}

    def member(self, name: str | None) -> Member | None:
        return self.members(name).get(name or "")

    def names_to_suggest(self) -> tuple[str, ...]:
        return self._records.names()

    def group(self, name: str) -> tuple[str, ...] | None:
        """Return a group's members, or None if unknown: a bundle has them only in an approval."""
        if name not in self._groups:
            self._groups[name] = self._records.group(name)
        return self._groups[name]

    def group_members(self, packet: Packet) -> tuple[str, ...]:
        return (self.group(packet.group) or ()) if packet.group else ()

    def evaluate_packet(self, packet: Packet) -> Ruling:
        receiver = None if packet.group else self.member(packet.receiver)
        return evaluate(self.current_policy, packet.policy_input(receiver), self.rules)

    def voters(self, *subjects: Handoff | ActionRecord) -> dict[str, Member]:
        return self.members(*(vote.approver for each in subjects for vote in votes_of(each)))

    def recounted(self, subject: M) -> M:
        """Return the handoff or action with only the votes that still count."""
        if self.rules < versions.VOID_VOTES_ARE_SET_ASIDE or not depends_on_votes(subject):
            return subject
        voters = self.voters(subject)
        expired = self._records.expired_login_votes(votes_of(subject), voters)
        return recounted(subject, voters, expired)

    def require_effective_limits(self, authority: Authority) -> None:
        """Repeat the check that drafts get, since not every client builds a draft."""
        if self.rules >= versions.RESTRICTIONS_MATCH_ANY_SPELLING:
            authority.require_effective_limits()


class ChainContext(TenantContext):
    """The delegation chain above a handoff, a grant or an action."""

    @property
    def _parent_id(self) -> str | None:
        raise NotImplementedError

    @property
    def _own_link(self) -> LinkState | None:
        """The subject itself, if it is a stored link."""
        return None

    @_Lazy
    def chain(self) -> tuple[LinkState, ...]:
        """The links from the root grant down to the one directly above the subject."""
        return self._records.chain(self._parent_id) if self._parent_id else ()

    @_Lazy
    def revoked(self) -> dict[str, Revocation]:
        """The revocations that concern the chain or the subject."""
        links = filter(None, (*self.chain, self._own_link))
        dependencies = sorted({each for link in links for each in link.depends_on})
        return self._records.revocations(dependencies) if dependencies else {}

    @_Lazy
    def parent(self) -> Delegation | None:
        """The chain's last link, with its terms."""
        return load_delegation(self._records, self._parent_id) if self._parent_id else None

    @_Lazy
    def balances(self) -> dict[str, Balance]:
        """The parent's budget."""
        parent = self.parent
        return self._records.balances(parent.id) if parent and parent.authority.budget else {}

    def require_live(self, now: datetime, below: LinkState | None = None) -> None:
        require_live(self.chain, self.revoked, max(now, self.as_of), below)


@dataclass
class SystemContext(ChainContext):
    """The context of a system transition, which has no command and no signer."""

    subject: Handoff | Grant | ActionRecord
    interrupted: bool = False
    """Whether the handoff's workflow was cancelled. Only the workflow knows this."""

    @property
    def _parent_id(self) -> str | None:
        subject = self.subject
        return subject.link if isinstance(subject, ActionRecord) else subject.delegation.parent

    @property
    def _own_link(self) -> LinkState | None:
        return None if isinstance(self.subject, ActionRecord) else self.subject.delegation

    @_Lazy
    def head(self) -> Head | None:
        return self._records.head(self.subject.id)

    @_Lazy
    def heartbeat(self) -> datetime | None:
        """The time of a leased handoff's last heartbeat."""
        handoff = self.subject
        if not (isinstance(handoff, Handoff) and handoff.leased and handoff.claim):
            return None
        # A sender with an open transfer need not send heartbeats.
        waits = any(each.is_open for each in self._records.transfers(handoff.delegation))
        return self.as_of if waits else self._records.heartbeat(handoff.id)


@dataclass
class DecisionContext(TenantContext):
    """What all commands share: their signer, and whether they have been decided before."""

    batch: Batch
    check_results: CheckResults = field(default_factory=dict)

    @_Lazy
    def signer(self) -> Member | None:
        name = self.batch.first.signer
        return login_signer(self.service_keys) if name == LOGIN else self.member(name)

    @_Lazy
    def service_keys(self) -> ServiceKeys:
        return self._records.service_keys()

    @_Lazy
    def is_logged_in(self) -> bool:
        return self.signer is not None and self._records.is_logged_in(self.signer)

    @_Lazy
    def is_login_confirmed(self) -> bool:
        """Whether the provider's last confirmation of the signer is recent enough for signing."""
        return self.signer is not None and self._records.is_confirmed(self.signer, self.as_of)

    @_Lazy
    def used_keys(self) -> dict[str, UsedIdempotencyKey]:
        """The signer's earlier commands, by idempotency key."""
        keys = [each.key for each in self.batch.commands]
        return self._records.used_keys(self.batch.first.signer, keys)

    @_Lazy
    def answered(self) -> dict[str, Outcome]:
        """Refusals and repeats, by the command's digest."""
        digests = [each.digest for each in self.batch.submissions]
        return self._records.answered(self.batch.first.signer, digests)

    @_Lazy
    def head(self) -> Head | None:
        """The last stored event of the commands' subject."""
        return self._records.head(self.batch.first.subject)


class AuthorityContext(DecisionContext, ChainContext):
    """What handoffs and actions share: they use their parent's authority, within rate limits."""

    @_Lazy
    def recent(self) -> dict[str, RateUsage]:
        """The acting agent's usage of each rate limit, by rule name."""
        if not (self.parent and self.policy and self.policy.limits_rates):
            return {}
        return self._records.recent(self.parent.holder, self.as_of)

    @_Lazy
    def balances(self) -> dict[str, Balance]:
        _ = self.recent  # rates come first: where a read takes a lock, that is the lock order
        return super().balances

    @_Lazy
    def transfers(self) -> tuple[LinkState, ...]:
        """The open and verified transfers under the parent."""
        parent = self.parent
        return self._records.transfers(parent) if parent and is_handoff(parent.id) else ()

    def require_no_veto(self, kind: str, command: Command) -> None:
        if kind not in self.current_policy.veto:
            return
        unasked = CheckResult(allowed=False, reason="it was not asked")
        result = self.check_results.get(command.key, unasked)
        if not result.allowed:
            raise refuse(
                Code.VETOED,
                f"the outside policy engine did not allow it: {result.reason}",
                "If the engine is at fault, tell whoever runs it.",
            )


@dataclass
class HandoffContext(AuthorityContext):
    """The context of commands on a handoff."""

    _stored: Handoff | None = None
    """The handoff before the batch. One that the batch creates has nothing under it yet."""

    @_Lazy
    def _packets(self) -> list[Packet]:
        proposed = [it.packet for it in self.batch.commands if isinstance(it, Proposal)]
        return [self._stored.packet, *proposed] if self._stored else proposed

    @property
    def _parent_id(self) -> str | None:
        return self._packets[0].parent.id if self._packets else None  # it never changes

    @property
    def _own_link(self) -> LinkState | None:
        return self._stored.delegation if self._stored else None

    @_Lazy
    def own_balances(self) -> dict[str, Balance]:
        _ = self.recent  # the lock order, as in `balances`
        return self._records.balances(self._stored.id) if self._stored else {}

    @_Lazy
    def own_transfers(self) -> tuple[LinkState, ...]:
        """The open and verified transfers under the handoff itself."""
        return self._records.transfers(self._stored.delegation) if self._stored else ()

    @_Lazy
    def has_open_child(self) -> bool:
        return self._stored is not None and self._records.has_open_child(self._stored.id)

    @_Lazy
    def _sources(self) -> dict[str, SourceState]:
        names = {fact.source for packet in self._packets for fact in packet.facts if fact.source}
        return self._records.sources(sorted(names)) if names else {}

    def template(self, name: str, version: int) -> Template | None:
        return self._records.template(name, version)

    def require_fresh(self, facts: Iterable[KnownFact], signed_at: datetime, now: datetime) -> None:
        if self.rules >= versions.FACTS_ARE_READ_BEFORE_SIGNING:
            facts = cap_read_times(facts, signed_at)
        require_fresh(facts, self._sources, signed_at, now)


class LinkContext(AuthorityContext):
    """The context of actions, and of a guard's other commands under a link."""

    @property
    def _parent_id(self) -> str:
        return self.batch.first.routing_key

    @_Lazy
    def appointed(self) -> bool:
        """Whether the signer is a tool server that guards the link."""
        return self._records.appointed(self._parent_id, self.batch.first.signer)

    @_Lazy
    def has_run(self) -> bool:
        """Whether the link has ever been live."""
        handoff = self._records.handoff(self._parent_id) if is_handoff(self._parent_id) else None
        return handoff is None or handoff.has_run

    @_Lazy
    def actions(self) -> dict[str, ActionRecord]:
        """The actions that the commands name."""
        named = [it.action for it in self.batch.commands if isinstance(it, ActionStep)]
        found = self._records.actions(named) if named else {}
        self.voters(*found.values())  # one lookup for all of them
        return found

    def after(self, before: ActionRecord | None, action: ActionRecord) -> Self:
        """Return the context for the next command in the same request."""
        actions = self.actions | {action.id: action}
        if not any(isinstance(it, Reserve | Redeem) for it in self.batch.commands):
            return self._replace(actions=actions)  # nothing will read, or lock, the budget
        held = difference(action.held, before.held if before else {})
        balances = {
            counter: balance.replace(
                unsettled=balance.unsettled + held.get(counter, 0),
                spent=balance.spent + action.spent.get(counter, 0),
            )
            for counter, balance in self.balances.items()
        }
        recent = dict(self.recent)
        for rule, seconds in () if before else action.ruling.rates.items():
            first = RateUsage(count=0, frees_at=self.as_of + timedelta(seconds=seconds))
            used = recent.get(rule, first)
            recent[rule] = used.replace(count=used.count + 1)
        return self._replace(actions=actions, balances=balances, recent=recent)

    def _replace(self, **fields: object) -> Self:
        other = copy(self)
        vars(other).update(fields)
        return other


class GrantContext(DecisionContext, ChainContext):
    """The context of a command that issues or changes a grant."""

    @_Lazy
    def grant(self) -> Grant | None:
        first = self.batch.first
        return None if isinstance(first, IssueGrant) else self._records.grant(first.subject)

    @property
    def _parent_id(self) -> str | None:
        if isinstance(first := self.batch.first, IssueGrant):
            return first.terms.parent.id if first.terms.parent else None
        return self.grant.delegation.parent if self.grant else None

    @property
    def _own_link(self) -> LinkState | None:
        return self.grant.delegation if self.grant else None


@dataclass
class RegistryContext(DecisionContext):
    """The context of a command on identities, keys or settings, or of an erasure.

    Such a command comes alone and makes each lookup once, so these are not cached.
    """

    def __post_init__(self) -> None:
        records = self._records
        self.key_holder, self.revocations = records.key_holder, records.revocations
        self.is_invited, self.last_invitation_use = records.is_invited, records.last_invitation_use
        self.roster, self.service_lineage = records.roster, records.service_lineage
        self.template, self.has_destination = records.template, records.has_destination
        self.chain, self.actions = records.chain, records.actions

    @classmethod
    def for_first_admin(
        cls, records: Records, now: datetime, batch: Batch, admin: Identity
    ) -> Self:
        """Build the context for the first admin's enrolment. Only the trust file vouches for it."""
        ctx = cls(records, now, batch)
        ctx.signer = Member(**admin.fields())
        return ctx


def load_context(
    records: Records, now: datetime, batch: Batch, handoff: Handoff | None
) -> DecisionContext:
    """Return the context for the batch's family. `handoff` is its handoff, if that exists."""
    match batch.first:
        case HandoffCommand():
            return HandoffContext(records, now, batch, _stored=handoff)
        case LinkCommand():
            return LinkContext(records, now, batch)
        case IssueGrant() | GrantCommand():
            return GrantContext(records, now, batch)
    return RegistryContext(records, now, batch)


def assume_checks_pass(batch: Batch) -> CheckResults:
    """Return passing results, for a dry run (not binding) and the bundle check (which says so)."""
    return {each.key: CheckResult(allowed=True) for each in batch.commands}
