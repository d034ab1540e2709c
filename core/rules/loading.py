"""Load the decision context that each command needs.

The ledger and the bundle check each implement `Records`, so both decide on the same context.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Protocol

from ..authority.templates import Template
from ..base.ids import LOGIN, is_handoff
from ..identity.members import Member
from ..identity.service_keys import ServiceKeys
from ..policy import Approval, Policy, RateUsage
from ..protocol import commands
from ..protocol.batch import Batch
from ..protocol.events import Head
from ..protocol.logins import login_signer
from ..protocol.outcomes import Outcome
from ..protocol.packet import Packet
from ..state.action import ActionRecord
from ..state.grant import Grant
from ..state.handoff import Handoff
from ..state.invitations import InvitationUse
from ..state.votes import votes_of
from ..terms.budgets import Balance
from ..terms.chains import Delegation, LinkState, Revocation
from ..terms.freshness import SourceState
from .decision_context import CheckResult, DecisionContext, UsedIdempotencyKey


class Records(Protocol):
    """One tenant's stored records. A lookup of something absent returns None or an empty value."""

    def members(self, names: Sequence[str]) -> dict[str, Member]: ...
    def is_logged_in(self, member: Member) -> bool: ...
    def is_confirmed(self, member: Member, now: datetime) -> bool: ...
    def expired_login_votes(self, votes: Sequence[Approval]) -> tuple[str, ...]: ...
    def is_invited(self, name: str) -> bool: ...
    def last_invitation_use(self, name: str) -> InvitationUse | None: ...
    def has_destination(self, name: str) -> bool: ...
    def group(self, name: str) -> tuple[str, ...] | None: ...
    def roster(self) -> dict[str, Member] | None: ...
    def names(self) -> tuple[str, ...]: ...
    def key_holder(self, keys: Sequence[str]) -> str | None: ...
    def revocations(self, supports: Sequence[str]) -> dict[str, Revocation]: ...
    def service_keys(self) -> ServiceKeys: ...
    def service_lineage(self) -> Sequence[ServiceKeys]: ...
    def policy(self) -> Policy | None: ...
    def template(self, name: str, version: int | None) -> Template | None: ...
    def handoff(self, handoff_id: str) -> Handoff | None: ...
    def grant(self, grant_id: str) -> Grant | None: ...
    def chain(self, link_id: str) -> tuple[LinkState, ...]: ...
    def has_open_child(self, link_id: str) -> bool: ...
    def children(self, handoff_id: str) -> list[tuple[Handoff, str | None]]:
        """Return each child with the digest of its receipt."""

    def balances(self, link_id: str) -> dict[str, Balance]: ...
    def actions(self, action_ids: Sequence[str]) -> dict[str, ActionRecord]: ...
    def appointed(self, link_id: str, guard: str) -> bool: ...
    def recent(self, agent: str, now: datetime) -> dict[str, RateUsage]: ...
    def sources(self, names: Sequence[str]) -> dict[str, SourceState]: ...
    def heartbeat(self, handoff_id: str) -> datetime | None: ...
    def transfers(self, link: LinkState) -> tuple[LinkState, ...]: ...
    def head(self, subject: str) -> Head | None: ...
    def used_keys(self, signer: str, keys: Sequence[str]) -> dict[str, UsedIdempotencyKey]: ...
    def answered(self, signer: str, digests: Sequence[str]) -> dict[str, Outcome]: ...


def load_context(
    records: Records, batch: Batch, handoff: Handoff | None, now: datetime
) -> DecisionContext:
    """Load the decision context for a batch. `handoff` is the batch's handoff, if it exists."""
    first = batch.first
    signer = _signer(records, first.signer)
    if signer is None:
        return DecisionContext.with_only(now, signer=None, policy=None, used_keys={}, answered={})
    policy = records.policy()
    match first:
        case commands.HandoffCommand():
            found = _for_handoff(records, batch, handoff, policy, now)
        case commands.LinkCommand():
            found = _for_link(records, batch, first.link, policy, now)
        case _:
            found = _for_registry(records, first) | {"head": records.head(first.subject)}
    quoted = any(getattr(each, "quote", None) for each in batch.commands)
    return DecisionContext.with_only(
        now,
        signer=signer,
        service=records.service_keys() if quoted else None,
        policy=policy,
        login_expired=bool(signer.login) and not records.is_logged_in(signer),
        login_unconfirmed=bool(signer.login) and not records.is_confirmed(signer, now),
        **_earlier_outcomes(records, batch),
        **found,
    )


def load_signer_context(records: Records, batch: Batch, now: datetime) -> DecisionContext:
    """Load only what shows whether the commands are authentic and new."""
    name = batch.first.signer
    return DecisionContext.with_only(
        now,
        signer=_signer(records, name),
        policy=records.policy(),
        **_earlier_outcomes(records, batch),
    )


def load_system_context(
    records: Records, subject: Handoff | Grant | ActionRecord, now: datetime
) -> DecisionContext:
    """Load the decision context for a system transition."""
    if isinstance(subject, ActionRecord):
        found = _load_chain(records, subject.link, None)
    else:
        own = subject.delegation
        found = _load_chain(records, own.parent, own)
    found["heartbeat"] = None
    if isinstance(subject, Handoff) and subject.leased and subject.claim:
        # A sender with an open transfer need not send heartbeats.
        waits = any(each.is_open for each in records.transfers(subject.delegation))
        found["heartbeat"] = now if waits else records.heartbeat(subject.id)
    policy = records.policy()
    if isinstance(subject, Handoff) and policy and subject.policy != policy.digest:
        found |= _load_members(records, [_named_receiver(subject.packet)])
        found |= _load_groups(records, subject.packet)
    head = records.head(subject.id) if isinstance(subject, Grant) else None
    return DecisionContext.with_only(now, policy=policy, head=head, **found)


def load_delegation(records: Records, link_id: str) -> Delegation | None:
    link = records.handoff(link_id) if is_handoff(link_id) else records.grant(link_id)
    return link.delegation if link else None


def assume_checks_pass(batch: Batch) -> dict[str, CheckResult]:
    """Return passing results, for a dry run (not binding) and the bundle check (which says so)."""
    return {each.key: CheckResult(allowed=True) for each in batch.commands}


def _earlier_outcomes(records: Records, batch: Batch) -> dict[str, Any]:
    signer = batch.first.signer
    return {
        "used_keys": records.used_keys(signer, [each.key for each in batch.commands]),
        "answered": records.answered(signer, [each.digest for each in batch.submissions]),
    }


def _signer(records: Records, name: str) -> Member | None:
    return (
        login_signer(records.service_keys()) if name == LOGIN else records.members([name]).get(name)
    )


def _for_handoff(
    records: Records, batch: Batch, handoff: Handoff | None, policy: Policy | None, now: datetime
) -> dict[str, Any]:
    """Load what any of the commands needs, even after earlier ones have changed the handoff."""
    verbs = {each.verb for each in batch.commands}
    proposed = [each.packet for each in batch.commands if isinstance(each, commands.Proposal)]
    packets = [handoff.packet, *proposed] if handoff else proposed
    if not packets:
        return {}
    parent = packets[0].parent.id  # a handoff's parent never changes
    found = _load_chain(records, parent, handoff.delegation if handoff else None)
    found |= _load_sources(records, *packets)
    names: list[str | None] = []
    for packet in proposed:
        use = packet.template
        found |= _load_parent(records, parent, policy, now)
        found["template"] = records.template(use.name, use.version) if use else None
        found["own_balances"] = records.balances(handoff.id) if handoff else {}
        names += (_named_receiver(packet), packet.verifier, packet.arbiter)
        names.append(packet.evidence.signed_by)
    if "approve" in verbs:
        votes = votes_of(handoff) if handoff else []
        names += (batch.first.signer, *(each.approver for each in votes))
        found["expired_login_votes"] = records.expired_login_votes(votes)
    if proposed or "approve" in verbs:
        found |= _load_groups(records, *packets)
    found |= _load_members(records, names)
    if "complete" in verbs:
        found["own_transfers"] = records.transfers(handoff.delegation) if handoff else ()
        witnesses = _load_members(records, (each.evidence.signed_by for each in packets))
        found["members"] |= witnesses["members"]
    if "verify" in verbs:
        found["has_open_child"] = bool(handoff and records.has_open_child(handoff.id))
    return found


def _for_link(
    records: Records, batch: Batch, link_id: str, policy: Policy | None, now: datetime
) -> dict[str, Any]:
    found, signer = _load_chain(records, link_id, None), batch.first.signer
    if not found["chain"]:
        return found | {"actions": {}, "parent": None}
    found["appointed"] = found["chain"][-1].holder != signer and records.appointed(link_id, signer)
    if any(isinstance(each, commands.Reserve | commands.Redeem) for each in batch.commands):
        found |= _load_parent(records, link_id, policy, now)
    steps = [each.action for each in batch.commands if isinstance(each, commands.ActionStep)]
    actions = records.actions(steps) if steps else {}
    votes = [vote for action in actions.values() for vote in votes_of(action)]
    found["expired_login_votes"] = records.expired_login_votes(votes)
    names = [vote.approver for vote in votes]
    names += [signer] * any(isinstance(each, commands.ApproveAction) for each in batch.commands)
    names += [each.guard for each in batch.commands if isinstance(each, commands.Appoint)]
    return found | {"actions": actions} | _load_members(records, names)


def _for_registry(records: Records, command: commands.Command) -> dict[str, Any]:
    match command:
        case commands.Enrol(identity=identity):
            key_holder = records.key_holder([key.id for key in identity.keys])
            return {"members": records.members([identity.name]), "key_holder": key_holder}
        case commands.Invite() | commands.Rotate():
            key_holder = records.key_holder([command.public_key.id])
            return _load_members(records, [command.identity]) | {"key_holder": key_holder}
        case commands.Erase(action=str(action)):
            return {"actions": records.actions([action])}
        case commands.Erase(target=link):
            return {"chain": records.chain(link)}
        case commands.RevokeKey(identity=name, public_key=key_id):
            revoked = records.revocations([key_id])
            return _load_members(records, [name]) | {"revoked": revoked}
        case commands.IdentityCommand(identity=name):
            return _load_members(records, [name])
        case commands.Uninvite(name=name):
            return {
                "is_open": records.is_invited(name),
                "last_invitation_use": records.last_invitation_use(name),
            }
        case commands.RemoveDestination(name=name):
            return {"is_open": records.has_destination(name)}
        case commands.ReportChange():
            return {}
        case commands.RotateService():
            used = (key for each in records.service_lineage() for key in (each.key, each.log_key))
            return {"service_key_ids": tuple(key.id for key in used)}
        case commands.SetPolicy() | commands.SetDestination():
            return {"roster": records.roster()}
        case commands.SetTemplate(template=template):
            return {"template": records.template(template.name, None)}
        case commands.IssueGrant(terms=terms):
            grant, found = None, _load_members(records, [terms.holder])
        case _:
            grant = records.grant(command.subject)
            if grant is None:
                return {"grant": None}
            terms, found = (
                grant.terms,
                {"grant": grant} | _load_members(records, [grant.terms.holder]),
            )
    parent = terms.parent.id if terms.parent else None
    found |= _load_chain(records, parent, grant.delegation if grant else None)
    return found | (_load_parent(records, parent) if parent else {"parent": None})


def _load_chain(records: Records, parent: str | None, own: LinkState | None) -> dict[str, Any]:
    chain = records.chain(parent) if parent else ()
    supports = {each for link in (*chain, own) if link for each in link.depends_on}
    return {"chain": chain, "revoked": records.revocations(sorted(supports)) if supports else {}}


def _load_parent(
    records: Records, link_id: str, policy: Policy | None = None, now: datetime | None = None
) -> dict[str, Any]:
    parent = load_delegation(records, link_id)
    if parent is None:
        return {"parent": None}
    # Read rates before balances: where a read takes a lock, that is the lock order.
    recent = records.recent(parent.holder, now) if policy and now and policy.limits_rates else {}
    balances = records.balances(link_id) if parent.authority.budget else {}
    transfers = records.transfers(parent) if is_handoff(link_id) else ()
    return {"parent": parent, "recent": recent, "balances": balances, "transfers": transfers}


def _named_receiver(packet: Packet) -> str | None:
    return None if packet.group else packet.receiver


def _load_groups(records: Records, *packets: Packet) -> dict[str, Any]:
    return {"groups": {each.group: records.group(each.group) for each in packets if each.group}}


def _load_sources(records: Records, *packets: Packet) -> dict[str, Any]:
    names = {fact.source for packet in packets for fact in packet.facts if fact.source}
    return {"sources": records.sources(sorted(names)) if names else {}}


def _load_members(records: Records, names: Iterable[str | None]) -> dict[str, Any]:
    wanted = sorted(set(filter(None, names)))
    members = records.members(wanted) if wanted else {}
    return {"members": members, "others": records.names() if len(members) < len(wanted) else ()}
