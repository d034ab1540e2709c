"""A scratch ledger that accepts only the events that the rules give for each command."""

from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from copy import copy
from datetime import datetime
from typing import Any

from ..authority.conditions import TRUE_AS_ONE
from ..authority.refusals import Refused
from ..authority.templates import Template
from ..base import versions
from ..base.encoding import canonical, digest
from ..base.errors import NotVerified
from ..base.ids import is_action, is_grant, is_handoff
from ..base.model import digest_of
from ..base.scratch import IN_MEMORY, Scratch
from ..crypto.envelope import Envelope
from ..identity.members import Member
from ..identity.service_keys import ServiceKeys
from ..identity.trust import Trust
from ..policy import Approval, Policy, RateUsage
from ..protocol.batch import Batch, Submission
from ..protocol.commands import Enrol
from ..protocol.events import (
    Allowed,
    Appointed,
    Beat,
    Created,
    Event,
    EventPayload,
    Head,
    Metered,
    PolicySet,
    Revised,
    SentBack,
    ServiceRotated,
    SourceChanged,
    TemplateSet,
    Voted,
)
from ..protocol.outcomes import Outcome
from ..rules.decide import decide, system_transition
from ..rules.decision_context import (
    CheckResult,
    RegistryContext,
    SystemContext,
    assume_checks_pass,
    load_context,
)
from ..rules.records import UsedIdempotencyKey, load_delegation
from ..state.action import ActionRecord
from ..state.grant import Grant, evolve_grant
from ..state.handoff import Handoff, evolve
from ..state.lifecycle import State
from ..state.member import evolve_member, revocations_in
from ..state.projections import project_actions, project_link, project_metering
from ..state.transfers import current_transfers
from ..terms.budgets import Balance, Movement
from ..terms.chains import Delegation, LinkState, Revocation
from ..terms.freshness import SourceState
from .bundle import Entry
from .receipt import Receipt, receipt_of


class Replay:
    """A replayed ledger. Missing records only make it more lenient, so honest excerpts pass."""

    def __init__(
        self, trust: Trust, trees: Collection[str] | None = None, scratch: Scratch = IN_MEMORY
    ) -> None:
        """`trees` are the links that come with everything below them. None means all links."""
        self.trust, self._trees = trust, trees
        self.lineage = [trust.service]
        """The service's keys, from the first to the current ones."""
        self.identities: dict[str, Member] = {}
        self.revoked: dict[str, Revocation] = {}
        self.quotes = 0
        """The number of commands with a device quote."""
        # What grows with the work, and not with the registry, is kept in `scratch`.
        self.scratch = scratch
        self.handoffs: MutableMapping[str, Handoff] = scratch.mapping()
        self.receipts: MutableMapping[str, Receipt] = scratch.mapping()
        self.attached: MutableMapping[str, None] = scratch.mapping()
        self.proposals: MutableMapping[str, Event] = scratch.mapping()
        """The events that set a handoff's packet, by hash, with the packet as it was signed."""
        self._grants: MutableMapping[str, Grant] = scratch.mapping()
        self._actions: MutableMapping[str, ActionRecord] = scratch.mapping()
        self._balances: MutableMapping[str, dict[str, Balance]] = scratch.mapping()
        self._appointed: MutableMapping[str, None] = scratch.mapping()
        self._heartbeats: MutableMapping[str, datetime] = scratch.mapping()
        self._heads: MutableMapping[str, Head] = scratch.mapping()
        self._used_keys: MutableMapping[str, tuple[Envelope, Outcome]] = scratch.mapping()
        self._lists: MutableMapping[str, Any] = scratch.mapping()
        """Lists of what lies under each link. Each length and each item has a key of its own."""
        self._rules = 1
        self._sources: dict[str, SourceState] = {}
        self._templates: dict[tuple[str, int | None], Template] = {}
        self._policy: Policy | None = None
        self._group: tuple[str, ...] | None = None
        self._payload: EventPayload | None = None
        self._key_holders: dict[str, str] = {}

    def copy(self) -> "Replay":
        """Return an independent copy of a replay in memory. The two share only fixed values."""
        other = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | list):
                setattr(other, name, value.copy())
        return other

    def apply(self, entry: Entry) -> None:
        """Apply an entry. Raise `Refused` if its command is refused, or `NotVerified` if wrong."""
        first, expected = entry.events[0], tuple[Event, ...]()
        # Take the group's members from the approval. A claimer is checked against its enrolment.
        approvals = (each.fact for each in entry.events if isinstance(each.fact, Voted | Allowed))
        self._group = next((each.members for each in approvals), None)
        self._payload = first.fact
        if first.rules < self._rules:
            raise NotVerified(
                f"it goes back from version {self._rules} of the rules to {first.rules}"
            )
        if entry.command is not None:
            expected = self._decide(Submission.of(entry.command, attachments=None), first)
        elif subject := self.subject(first.subject):
            # Only the service knows whether an operator cancelled the workflow, which escalates.
            interrupted = first.fact.type == "escalated"
            ctx = SystemContext(self, first.at, subject, interrupted, rules=first.rules)
            expected = system_transition(self.trust.tenant, ctx)
        events = _as_signed(entry.events, expected)
        self._rules = first.rules
        self.record(events)

    def subject(self, name: str) -> Handoff | Grant | ActionRecord | None:
        return self.handoff(name) or self.grant(name) or self._actions.get(name)

    def delegation_chain(self, link_id: str) -> tuple[Delegation, ...]:
        """Return the links from the root grant down to the link itself."""
        link = load_delegation(self, link_id)
        return (*self.delegation_chain(link.parent or ""), link) if link else ()

    def work_under(self, link_id: str) -> Iterator[ActionRecord | Metered]:
        """Yield the link's own actions and model requests."""
        yield from (self._actions[each] for each in self._listed("actions", link_id))
        yield from self.metered_under(link_id)

    def metered_under(self, link_id: str) -> Iterator[Metered]:
        return self._listed("metered", link_id)

    def _add_to_list(self, kind: str, link_id: str, item: object) -> None:
        length = self._lists.get(name := f"{kind} {link_id}", 0)
        self._lists[f"{name} {length}"], self._lists[name] = item, length + 1

    def _listed(self, kind: str, link_id: str) -> Iterator[Any]:
        length = self._lists.get(name := f"{kind} {link_id}", 0)
        return (self._lists[f"{name} {index}"] for index in range(length))

    def _decide(self, submission: Submission, first: Event) -> tuple[Event, ...]:
        command, batch, at = submission.command, Batch((submission,)), first.at
        check_results = assume_checks_pass(batch)
        if isinstance(first.fact, SentBack):  # taken on trust: the result is not here
            check_results[command.key] = CheckResult(allowed=False, reason=first.fact.reason)
        if command.tenant != self.trust.tenant:
            raise NotVerified("its command is for another tenant")
        if first.rules < command.rules:
            raise NotVerified(f"its command is signed for version {command.rules} of the rules")
        handoff = self.handoff(command.workflow or "")
        if self.identities:
            ctx = load_context(self, at, batch, handoff)
        elif isinstance(command, Enrol) and command.identity.keys == (self.trust.founder_key,):
            ctx = RegistryContext.for_first_admin(self, at, batch, command.identity)
        else:
            raise NotVerified("it does not enrol the first admin that the trust file names")
        ctx.rules, ctx.check_results = first.rules, check_results
        (decision,) = decide(handoff, batch, ctx, at)
        if refusal := decision.outcome.refusal:
            raise Refused(refusal)
        unsigned = submission.envelope.replace(signatures=())  # which are most of its size
        self._used_keys[f"{command.signer} {command.key}"] = (unsigned, decision.outcome)
        self.attached.update(dict.fromkeys(command.attached))
        self.quotes += bool(getattr(command, "quote", None))
        return decision.events

    def record(self, events: Sequence[Event]) -> None:
        """Record the events of one entry, which all have the same subject. Nothing is checked."""
        name = events[0].subject
        self._heads[name] = events[-1].head
        if is_handoff(name):
            handoff = self.handoffs[name] = project_link(self, evolve, self.handoff(name), events)
            parent = handoff.packet.parent.id
            if isinstance(events[0].fact, Created | Revised):
                self.proposals[events[0].hash] = events[0]
                if handoff.packet.mode == "transfer":
                    self._add_to_list("transfers", parent, name)
            if events[0].under:
                self._add_to_list("children", parent, name)
            if handoff.state is State.VERIFIED:
                self.receipts[name] = receipt_of(handoff, self)
        elif is_grant(name):
            self._grants[name] = project_link(self, evolve_grant, self.grant(name), events)
        elif is_action(name):
            self._actions.update(project_actions(self, self._actions, events))
            if link := events[0].under:
                self._add_to_list("actions", link, name)
        else:
            for event in events:
                self._record_in_registry(event)

    def _record_in_registry(self, event: Event) -> None:
        match event.fact:
            case PolicySet(policy=policy):
                self._policy = policy
            case TemplateSet(template=it):
                self._templates |= {(it.name, version): it for version in (it.version, None)}
            case ServiceRotated(keys=keys):
                self.lineage.append(keys)
            case SourceChanged(source=source, revision=revision):
                self._sources[source] = SourceState(revision=revision, at=event.at)
            case Beat(link=link):
                self._heartbeats[link] = event.at
            case Metered(link=link) as metered:
                self._add_to_list("metered", link, metered)
                # Without its children, a link would seem to cover use that was really excess.
                if self._trees is None or link in self._trees:
                    project_metering(self, self.delegation_chain(link)[-1], metered)
            case Appointed(link=link, guard=guard):
                self._appointed[self._appointment(link, guard)] = None
            case _ if event.subject.startswith("identity:"):
                member = evolve_member(self.identities.get(event.subject.partition(":")[2]), event)
                self.identities[member.name] = member
                self._key_holders |= {key.id: member.name for key in member.keys}
                self.revoked |= revocations_in(member, event)

    def _appointment(self, link_id: str, guard: str) -> str:
        return f"{link_id} {self.chain(link_id)[-1].claim} {guard}"

    # The `Accounts` protocol

    def add_counter(self, link_id: str, counter: str, balance: Balance) -> None:
        self._balances[link_id] = self.balances(link_id) | {counter: balance}

    def drop_counter(self, link_id: str, counter: str) -> None:
        balances = self.balances(link_id)
        del balances[counter]
        self._balances[link_id] = balances

    def move(self, movements: Iterable[Movement]) -> None:
        for link, counter, change in movements:
            if counter in (balances := self.balances(link)):
                self._balances[link] = balances | {counter: balances[counter].plus(change)}

    # The `Records` protocol

    def members(self, names: Sequence[str]) -> dict[str, Member]:
        return {name: self.identities[name] for name in names if name in self.identities}

    def group(self, name: str) -> tuple[str, ...] | None:
        return self._group

    def key_holder(self, keys: Sequence[str]) -> str | None:
        return next(filter(None, map(self._key_holders.get, keys)), None)

    def revocations(self, dependencies: Sequence[str]) -> dict[str, Revocation]:
        return {each: self.revoked[each] for each in dependencies if each in self.revoked}

    def service_lineage(self) -> list[ServiceKeys]:
        return self.lineage

    def service_keys(self) -> ServiceKeys:
        return self.lineage[-1]

    def policy(self) -> Policy | None:
        return self._policy

    def template(self, name: str, version: int | None) -> Template | None:
        return self._templates.get((name, version))

    def handoff(self, handoff_id: str) -> Handoff | None:
        return self.handoffs.get(handoff_id)

    def grant(self, grant_id: str) -> Grant | None:
        return self._grants.get(grant_id)

    def chain(self, link_id: str) -> tuple[LinkState, ...]:
        return self.delegation_chain(link_id)

    def has_open_child(self, link_id: str) -> bool:
        return not all(self.handoffs[each].is_final for each in self._listed("children", link_id))

    def children(self, handoff_id: str) -> Iterator[tuple[Handoff, str | None]]:
        for name in sorted(self._listed("children", handoff_id)):
            receipt = self.receipts.get(name)
            yield self.handoffs[name], digest_of(receipt) if receipt else None

    def transfers(self, link: LinkState) -> tuple[LinkState, ...]:
        # Each revision lists a transfer again, or may have changed its mode.
        below = (self.handoffs[each] for each in dict.fromkeys(self._listed("transfers", link.id)))
        transfers = (it.delegation for it in below if it.packet.mode == "transfer")
        return current_transfers(link, transfers)

    def balances(self, link_id: str) -> dict[str, Balance]:
        return dict(self._balances.get(link_id, {}))

    def actions(self, action_ids: Sequence[str]) -> dict[str, ActionRecord]:
        return {each: self._actions[each] for each in action_ids if each in self._actions}

    def appointed(self, link_id: str, guard: str) -> bool:
        return self._appointment(link_id, guard) in self._appointed

    def sources(self, names: Sequence[str]) -> dict[str, SourceState]:
        return {name: self._sources[name] for name in names if name in self._sources}

    def heartbeat(self, handoff_id: str) -> datetime | None:
        return self._heartbeats.get(handoff_id)

    def head(self, subject: str) -> Head | None:
        return self._heads.get(subject)

    def used_keys(self, signer: str, keys: Sequence[str]) -> dict[str, UsedIdempotencyKey]:
        # A fingerprint is costly, and only a key that is used twice needs one.
        return {
            key: UsedIdempotencyKey(
                fingerprint=Submission.of(used[0], None).fingerprint, outcome=used[1]
            )
            for key in keys
            if (used := self._used_keys.get(f"{signer} {key}"))
        }

    # A replay has no refusals. It has no rates or logins either: they need the ledger's clock.

    def is_logged_in(self, member: Member) -> bool:
        return True

    def is_confirmed(self, member: Member, now: datetime) -> bool:
        return True

    def expired_login_votes(
        self, votes: Sequence[Approval], voters: Mapping[str, Member]
    ) -> tuple[str, ...]:
        """Take the expired logins on trust from the event. That can only remove votes."""
        if isinstance(self._payload, Voted):
            void = self._payload.void
            return tuple(it.command for it in votes if void.get(it.approver) == "login_lapsed")
        # An approved action can be denied only after a login expires, which no denial records.
        is_denial = self._payload is not None and self._payload.type == "denied"
        return tuple(each.command for each in votes if is_denial)

    def is_invited(self, name: str) -> bool:
        return True

    def last_invitation_use(self, name: str) -> None:
        return None

    def has_destination(self, name: str) -> bool:
        return True

    def roster(self) -> None:
        return None

    def names(self) -> tuple[str, ...]:
        return ()

    def recent(self, agent: str, now: datetime) -> dict[str, RateUsage]:
        return {}

    def answered(self, signer: str, digests: Sequence[str]) -> dict[str, Outcome]:
        return {}


def _as_signed(recorded: Sequence[Event], expected: Sequence[Event]) -> list[Event]:
    """Return the events to apply, or raise `NotVerified` if they are not the expected ones.

    Reasons that the service wrote are not compared, so a release may reword them.
    """
    events = list[Event]()
    for theirs, ours in zip(recorded, expected, strict=False):
        if events and ours.previous != events[-1].hash:
            ours = ours.replace(previous=events[-1].hash)
        if theirs.service_reason and ours.service_reason:
            ours = ours.replace(fact=ours.fact.replace(reason=theirs.service_reason))
        if theirs.hash == ours.hash:
            events.append(theirs)
        elif ours.rules < versions.TRUE_IS_RECORDED_AS_TRUE and theirs.hash == _hash_with_ones(
            ours
        ):
            # The signed terms bind, and the next event names the recorded hash.
            events.append(signed := ours.replace())
            vars(signed)["hash"] = theirs.hash
    if not len(events) == len(recorded) == len(expected):
        raise NotVerified("its events are not the ones that the rules give at that point")
    return events


def _hash_with_ones(event: Event) -> str:
    written = event.model_dump(mode="json", exclude_defaults=True, context=TRUE_AS_ONE)
    return digest(canonical(written))
