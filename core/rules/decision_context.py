"""The standing: all that a decision needs to know from outside the handoff itself."""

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
from ..policy import Policy, Recent, Ruling, judge
from ..protocol.commands import Command
from ..protocol.events import Head
from ..protocol.outcomes import Outcome
from ..protocol.packet import Packet
from ..state.action import ActionRecord
from ..state.grant import Grant
from ..state.handoff import Handoff
from ..state.invitations import Joining
from ..state.votes import recounted
from ..terms.budgets import Balance, difference
from ..terms.chains import Holding, LinkState, Revocation, require_live
from ..terms.contract import KnownFact
from ..terms.freshness import SourceState, as_read_by, require_fresh

M = TypeVar("M", bound=Handoff | ActionRecord)


class UsedKey(Frozen):
    fingerprint: str
    outcome: Outcome


class Finding(Frozen):
    """What the rules cannot work out: the outside engine's word, or an inspection of a result."""

    allowed: bool
    reason: str = ""


class NotLoaded(Exception):
    """A rule read a part of the standing that was not loaded for its command. This is a bug."""


class Standing(Frozen):
    rules: versions.RulesVersion = versions.CURRENT
    """The version to decide under."""
    loaded: tuple[str, ...] | None = None
    """The parts that were read from the records. Reading another raises. None means all."""
    as_of: Instant
    """When it was read. A commit reads it afresh, and so enforces a command's validity."""
    signer: Member | None = None
    login_lapsed: bool = False
    login_unconfirmed: bool = False
    """Whether the provider's last confirmation of the signer is too old to sign by."""
    lapsed_votes: tuple[str, ...] = ()
    """The commands of the earlier votes whose voter's login has lapsed since."""
    policy: Policy | None = None
    service_key_ids: tuple[str, ...] = ()
    """Of all that the service has ever signed with."""
    service: ServiceKeys | None = None
    """Where a quote answers its challenge."""

    chain: tuple[LinkState, ...] = ()
    """From the root grant down to the link that the subject lies directly under."""
    parent: Holding | None = None
    """That last link with its terms, where the command draws on it."""
    balances: dict[str, Balance] = {}
    """Its budget."""
    revoked: dict[str, Revocation] = {}
    """The `Revocations` that concern the chain or the subject."""
    transfers: tuple[LinkState, ...] = ()
    """The open and verified ones under that last link."""
    own_transfers: tuple[LinkState, ...] = ()
    """The same, under the handoff itself."""
    has_open_child: bool = False
    appointed: bool = False
    """Whether the signer is a tool server that guards that link."""
    recent: dict[str, Recent] = {}
    """The acting agent's uses of each rate, by the rule's name."""
    findings: dict[str, Finding] = {}
    """By the command's idempotency key."""

    heartbeat: Instant | None = None
    """The handoff's last."""
    interrupted: bool = False
    """Whether someone has cancelled its workflow, which only that workflow can know."""
    own_balances: dict[str, Balance] = {}
    """Of a handoff that has run, and is being revised."""
    head: Head | None = None
    """Of the identity or the grant that the command changes."""
    grant: Grant | None = None
    actions: dict[str, ActionRecord] = {}
    template: Template | None = None
    sources: dict[str, SourceState] = {}
    """Of those that the packet's facts name."""

    members: dict[str, Member] = {}
    """The identities that the command names or that have voted."""
    groups: dict[str, tuple[str, ...] | None] = {}
    """The members of the one that the packet names. A bundle has them only in an approval."""
    others: tuple[str, ...] = ()
    """Names to suggest, if one is unknown."""
    roster: dict[str, Member] | None = None
    """Everyone, to test a new policy on. A bundle has only some, so its check leaves this out."""
    key_holder: str | None = None
    """Who already has one of the public keys that are to be enrolled."""
    is_open: bool = True
    """Whether the invitation or the destination that is to be ended is there."""
    last_joining: Joining | None = None
    used_keys: dict[str, UsedKey] = {}
    """By idempotency key."""
    answered: dict[str, Outcome] = {}
    """Refusals and repeats, by the command's digest."""

    def __getattribute__(self, name: str) -> Any:
        """Most parts are empty by default, which a rule would take to mean that all is clear."""
        if name in _PARTS:
            loaded = super().__getattribute__("loaded")
            if loaded is not None and name not in loaded:
                raise NotLoaded(name)
        return super().__getattribute__(name)

    @classmethod
    def with_only(cls, now: datetime, **parts: Any) -> Self:
        return cls(loaded=tuple(parts), as_of=now, **parts)

    @classmethod
    def of_founder(cls, founder: Identity, now: datetime) -> Self:
        """The first admin enrols itself. Only the trust file can vouch for its key."""
        return cls(as_of=now, signer=Member(**founder.fields()))

    @property
    def in_force(self) -> Policy:
        if self.policy is None:
            raise refuse(Code.NOT_ALLOWED, "the tenant has no policy", "Ask an admin to set one.")
        return self.policy

    def group_of(self, packet: Packet) -> tuple[str, ...]:
        return (self.groups.get(packet.group) or ()) if packet.group else ()

    def ruling_on(self, packet: Packet) -> Ruling:
        receiver = self.members.get(packet.receiver)
        return judge(self.in_force, packet.matter(receiver), self.rules)

    def recounted(self, matter: M) -> M:
        if self.rules < versions.VOID_VOTES_ARE_SET_ASIDE:
            return matter
        return recounted(matter, self.members, self.lapsed_votes)

    def require_live(self, now: datetime, below: LinkState | None = None) -> None:
        require_live(self.chain, self.revoked, max(now, self.as_of), below)

    def require_fresh(self, facts: Iterable[KnownFact], signed_at: datetime, now: datetime) -> None:
        if self.rules >= versions.FACTS_ARE_READ_BEFORE_SIGNING:
            facts = as_read_by(facts, signed_at)
        require_fresh(facts, self.sources, signed_at, now)

    def require_no_mistake(self, authority: Authority) -> None:
        """Drafts are checked for the same, but not every client makes one."""
        if self.rules >= versions.RESTRICTIONS_MATCH_ANY_SPELLING:
            authority.require_no_mistake()

    def require_no_veto(self, kind: str, command: Command) -> None:
        if kind not in self.in_force.veto:
            return
        unasked = Finding(allowed=False, reason="it was not asked")
        finding = self.findings.get(command.key, unasked)
        if not finding.allowed:
            raise refuse(
                Code.VETOED,
                f"the outside policy engine did not allow it: {finding.reason}",
                "If the engine is at fault, tell whoever runs it.",
            )

    def after(self, before: ActionRecord | None, action: ActionRecord) -> Self:
        """As the next command in the same request will find it."""
        actions = self.actions | {action.id: action}
        if self.loaded is not None and "balances" not in self.loaded:  # nothing here reserves
            return self.but(actions=actions)
        held = difference(action.held, before.held if before else {})
        balances = {
            counter: has.but(
                unsettled=has.unsettled + held.get(counter, 0),
                spent=has.spent + action.spent.get(counter, 0),
            )
            for counter, has in self.balances.items()
        }
        recent = dict(self.recent)
        for rule, seconds in () if before else action.ruling.rates.items():
            first = Recent(count=0, frees_at=self.as_of + timedelta(seconds=seconds))
            used = recent.get(rule, first)
            recent[rule] = used.but(count=used.count + 1)
        return self.but(balances=balances, recent=recent, actions=actions)


_PARTS = frozenset(Standing.model_fields) - {"rules", "loaded", "as_of", "findings", "interrupted"}
