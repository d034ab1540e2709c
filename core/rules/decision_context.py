"""The decision context: everything that a decision reads, apart from the handoff itself."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from ..authority import Authority
from ..authority.refusals import Code, refuse
from ..authority.templates import Template
from ..base import versions
from ..base.model import Frozen
from ..base.times import Instant
from ..identity.members import Identity, Member
from ..identity.service_keys import ServiceKeys
from ..policy import Policy, RateUsage, Ruling, evaluate
from ..protocol.commands import Command
from ..protocol.events import Head
from ..protocol.outcomes import Outcome
from ..protocol.packet import Packet
from ..state.action import ActionRecord
from ..state.grant import Grant
from ..state.handoff import Handoff
from ..state.invitations import InvitationUse
from ..state.votes import recounted
from ..terms.budgets import Balance, difference
from ..terms.chains import Delegation, LinkState, Revocation, require_live
from ..terms.contract import KnownFact
from ..terms.freshness import SourceState, cap_read_times, require_fresh

M = TypeVar("M", bound=Handoff | ActionRecord)


class UsedIdempotencyKey(Frozen):
    fingerprint: str
    outcome: Outcome


class CheckResult(Frozen):
    """The result of a check that the rules cannot make: OPA's answer, or a result's inspection."""

    allowed: bool
    reason: str = ""


class NotLoaded(Exception):
    """A rule read a field of the decision context that was not loaded. This is a bug."""


class DecisionContext(Frozen):
    rules: versions.RulesVersion = versions.CURRENT
    """The rules version to decide under."""
    loaded: tuple[str, ...] | None = None
    """The fields that were loaded. Reading any other raises `NotLoaded`. None means all."""
    as_of: Instant
    """When it was loaded. A commit loads it again, and so enforces a command's expiry."""
    signer: Member | None = None
    login_expired: bool = False
    login_unconfirmed: bool = False
    """Whether the provider's last confirmation of the signer is too old for signing."""
    expired_login_votes: tuple[str, ...] = ()
    """The command digests of earlier votes whose voter's login has since expired."""
    policy: Policy | None = None
    service_key_ids: tuple[str, ...] = ()
    """The ids of all keys that the service has ever signed with."""
    service: ServiceKeys | None = None
    """The service's keys, loaded if a quote answers its challenge."""

    chain: tuple[LinkState, ...] = ()
    """The links from the root grant down to the one directly above the subject."""
    parent: Delegation | None = None
    """The chain's last link with its terms, if the command uses its authority."""
    balances: dict[str, Balance] = {}
    """The parent's budget."""
    revoked: dict[str, Revocation] = {}
    """The `Revocations` that concern the chain or the subject."""
    transfers: tuple[LinkState, ...] = ()
    """The open and verified transfers under the chain's last link."""
    own_transfers: tuple[LinkState, ...] = ()
    """The open and verified transfers under the handoff itself."""
    has_open_child: bool = False
    appointed: bool = False
    """Whether the signer is a tool server that guards the chain's last link."""
    recent: dict[str, RateUsage] = {}
    """The acting agent's usage of each rate limit, by rule name."""
    check_results: dict[str, CheckResult] = {}
    """The results of external checks, by the command's idempotency key."""

    heartbeat: Instant | None = None
    """The time of the handoff's last heartbeat."""
    interrupted: bool = False
    """Whether the handoff's workflow was cancelled. Only the workflow knows this."""
    own_balances: dict[str, Balance] = {}
    """The handoff's own budget, if it has run and is being revised."""
    head: Head | None = None
    """The last event of the identity or the grant that the command changes."""
    grant: Grant | None = None
    actions: dict[str, ActionRecord] = {}
    template: Template | None = None
    sources: dict[str, SourceState] = {}
    """The state of each source that the packet's facts name."""

    members: dict[str, Member] = {}
    """The identities that the command names or that have voted."""
    groups: dict[str, tuple[str, ...] | None] = {}
    """The members of the packet's receiving group. A bundle has them only in an approval."""
    others: tuple[str, ...] = ()
    """Names to suggest, if one is unknown."""
    roster: dict[str, Member] | None = None
    """All identities, for validating a new policy. None in a bundle check, which has only some."""
    key_holder: str | None = None
    """Who already has one of the public keys that are to be enrolled."""
    is_open: bool = True
    """Whether the invitation or the destination to be removed exists."""
    last_invitation_use: InvitationUse | None = None
    used_keys: dict[str, UsedIdempotencyKey] = {}
    """The signer's earlier commands, by idempotency key."""
    answered: dict[str, Outcome] = {}
    """Refusals and repeats, by the command's digest."""

    def __getattribute__(self, name: str) -> Any:
        """Raise for an unloaded field, since a rule would read its empty default as all clear."""
        if name in _LOADED_FIELDS:
            loaded = super().__getattribute__("loaded")
            if loaded is not None and name not in loaded:
                raise NotLoaded(name)
        return super().__getattribute__(name)

    @classmethod
    def with_only(cls, now: datetime, **fields: Any) -> Self:
        return cls(loaded=tuple(fields), as_of=now, **fields)

    @classmethod
    def for_first_admin(cls, admin: Identity, now: datetime) -> Self:
        """Build the context for the first admin's enrolment. Only the trust file vouches for it."""
        return cls(as_of=now, signer=Member(**admin.fields()))

    @property
    def current_policy(self) -> Policy:
        if self.policy is None:
            raise refuse(Code.NOT_ALLOWED, "the tenant has no policy", "Ask an admin to set one.")
        return self.policy

    def group_members(self, packet: Packet) -> tuple[str, ...]:
        return (self.groups.get(packet.group) or ()) if packet.group else ()

    def evaluate_packet(self, packet: Packet) -> Ruling:
        receiver = self.members.get(packet.receiver)
        return evaluate(self.current_policy, packet.policy_input(receiver), self.rules)

    def recounted(self, subject: M) -> M:
        if self.rules < versions.VOID_VOTES_ARE_SET_ASIDE:
            return subject
        return recounted(subject, self.members, self.expired_login_votes)

    def require_live(self, now: datetime, below: LinkState | None = None) -> None:
        require_live(self.chain, self.revoked, max(now, self.as_of), below)

    def require_fresh(self, facts: Iterable[KnownFact], signed_at: datetime, now: datetime) -> None:
        if self.rules >= versions.FACTS_ARE_READ_BEFORE_SIGNING:
            facts = cap_read_times(facts, signed_at)
        require_fresh(facts, self.sources, signed_at, now)

    def require_effective_limits(self, authority: Authority) -> None:
        """Repeat the check that drafts get, since not every client builds a draft."""
        if self.rules >= versions.RESTRICTIONS_MATCH_ANY_SPELLING:
            authority.require_effective_limits()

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

    def after(self, before: ActionRecord | None, action: ActionRecord) -> Self:
        """Return the decision context for the next command in the same request."""
        actions = self.actions | {action.id: action}
        if self.loaded is not None and "balances" not in self.loaded:  # nothing here reserves
            return self.replace(actions=actions)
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
        return self.replace(balances=balances, recent=recent, actions=actions)


_LOADED_FIELDS = frozenset(DecisionContext.model_fields) - {
    "rules",
    "loaded",
    "as_of",
    "check_results",
    "interrupted",
}
