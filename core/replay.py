"""A small ledger in memory, which takes only what the rules give for each signed command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from .action import ActionRecord
from .batch import Batch, Submission
from .budgets import Balance, amounts_of
from .bundle import Entry
from .chains import Holding, LinkState
from .commands import Enrol, LinkCommand, ReportChange
from .decide import decide, lapse
from .errors import NotVerified
from .events import Allowed, Event, Head, PolicySet, SentBack, TemplateSet, Voted
from .freshness import SourceState
from .gathering import favourable, gather, holding_of, surroundings
from .grant import Grant, evolve_grant
from .handoff import Handoff, evolve
from .ids import is_grant, is_handoff
from .member import evolve_member, revocations_in
from .outcomes import Outcome
from .policy import Policy, Recent
from .registry import Member
from .standing import Finding, Standing, UsedKey
from .templates import Template
from .trust import Trust


@dataclass
class Replay:
    trust: Trust
    events: list[Event] = field(default_factory=list)
    identities: dict[str, Member] = field(default_factory=dict)
    revoked: dict[str, str] = field(default_factory=dict)
    _handoffs: dict[str, Handoff] = field(default_factory=dict)
    _grants: dict[str, Grant] = field(default_factory=dict)
    _templates: dict[tuple[str, int | None], Template] = field(default_factory=dict)
    _policy: Policy | None = None
    _group: tuple[str, ...] | None = None
    _heads: dict[str, Head] = field(default_factory=dict)
    _key_holders: dict[str, str] = field(default_factory=dict)
    _used_keys: dict[tuple[str, str], UsedKey] = field(default_factory=dict)

    def apply(self, entry: Entry) -> None:
        first, expected = entry.events[0], tuple[Event, ...]()
        # As the approval names them. Whoever claims is held to its own enrolment.
        approvals = (each.fact for each in entry.events if isinstance(each.fact, Voted | Allowed))
        self._group = next((each.members for each in approvals), None)
        if entry.command is not None:
            expected = self._decide(Submission.of(entry.command, attachments=None), first)
        elif subject := self.handoff(first.subject) or self.grant(first.subject):
            standing = surroundings(self, subject, first.at)
            expected = lapse(self.trust.tenant, subject, standing, first.at)
        if [event.hash for event in entry.events] != [event.hash for event in expected]:
            raise NotVerified("its events are not the ones that the rules give at that point")
        for event in expected:
            self._record(event)

    def holdings(self, link_id: str) -> tuple[Holding, ...]:
        """From the root grant down to the link itself."""
        link = holding_of(self, link_id)
        return (*self.holdings(link.parent or ""), link) if link else ()

    def _decide(self, submission: Submission, first: Event) -> tuple[Event, ...]:
        command, batch, at = submission.command, Batch((submission,)), first.at
        findings = favourable(batch)
        if isinstance(first.fact, SentBack):  # the service's word, since the result is not here
            findings[command.key] = Finding(allowed=False, reason=first.fact.reason)
        if command.tenant != self.trust.tenant or isinstance(command, LinkCommand | ReportChange):
            raise NotVerified("its command is for another tenant, or has no place in a bundle")
        handoff = self.handoff(command.subject)
        if self.identities:
            standing = gather(self, batch, handoff, at).but(findings=findings)
        elif isinstance(command, Enrol) and command.identity.keys == (self.trust.founder_key,):
            standing = Standing.of_founder(command.identity, at)
        else:
            raise NotVerified("it does not enrol the first admin that the trust file names")
        (decision,) = decide(handoff, batch, standing, at)
        if refusal := decision.outcome.refusal:
            raise NotVerified(refusal.detail)
        used = UsedKey(fingerprint=submission.fingerprint, outcome=decision.outcome)
        self._used_keys[command.signer, command.key] = used
        return decision.events

    def _record(self, event: Event) -> None:
        subject, fact = event.subject, event.fact
        self.events.append(event)
        self._heads[subject] = event.head
        if is_handoff(subject):
            self._handoffs[subject] = evolve(self.handoff(subject), event)
        elif is_grant(subject):
            self._grants[subject] = evolve_grant(self.grant(subject), event)
        elif isinstance(fact, PolicySet):
            self._policy = fact.policy
        elif isinstance(fact, TemplateSet):
            for version in (fact.template.version, None):
                self._templates[fact.template.name, version] = fact.template
        else:
            member = evolve_member(self.identities.get(subject.partition(":")[2]), event)
            self.identities[member.name] = member
            self._key_holders |= {key.id: member.name for key in member.keys}
            self.revoked |= revocations_in(member, event)

    # The `Records`

    def members(self, names: Sequence[str]) -> dict[str, Member]:
        return {name: self.identities[name] for name in names if name in self.identities}

    def group(self, name: str) -> tuple[str, ...] | None:
        return self._group

    def key_holder(self, keys: Sequence[str]) -> str | None:
        return next(filter(None, map(self._key_holders.get, keys)), None)

    def revocations(self, supports: Sequence[str]) -> dict[str, str]:
        return {each: self.revoked[each] for each in supports if each in self.revoked}

    def policy(self) -> Policy | None:
        return self._policy

    def template(self, name: str, version: int | None) -> Template | None:
        return self._templates.get((name, version))

    def handoff(self, handoff_id: str) -> Handoff | None:
        return self._handoffs.get(handoff_id)

    def grant(self, grant_id: str) -> Grant | None:
        return self._grants.get(grant_id)

    def chain(self, link_id: str) -> tuple[LinkState, ...]:
        return self.holdings(link_id)

    def head(self, subject: str) -> Head | None:
        return self._heads.get(subject)

    def used_keys(self, signer: str, keys: Sequence[str]) -> dict[str, UsedKey]:
        return {key: used for key in keys if (used := self._used_keys.get((signer, key)))}

    # A bundle holds one chain, and so knows nothing of siblings, actions, sources or refusals.

    def balances(self, link_id: str) -> dict[str, Balance]:
        link = holding_of(self, link_id)
        totals = amounts_of(link.authority.budget if link else None)
        return {counter: Balance(total=total) for counter, total in totals.items()}

    def roster(self) -> None:
        return None

    def sources(self, names: Sequence[str]) -> dict[str, SourceState]:
        return {}

    def heartbeat(self, handoff_id: str) -> None:
        return None

    def transfers(self, link: LinkState) -> tuple[LinkState, ...]:
        return ()

    def names(self) -> tuple[str, ...]:
        return ()

    def actions(self, action_ids: Sequence[str]) -> dict[str, ActionRecord]:
        return {}

    def appointed(self, link_id: str, guard: str) -> bool:
        return False

    def recent(self, agent: str, now: datetime) -> dict[str, Recent]:
        return {}

    def answered(self, signer: str, digests: Sequence[str]) -> dict[str, Outcome]:
        return {}
