"""Whether an authentic command may move a handoff, and what follows if it may."""

from collections.abc import Sequence
from datetime import datetime

from . import limits
from .access import may_read, parts_of
from .budgets import amounts_of, require_covering
from .chains import Holding, LinkState, require_claim
from .commands import (
    Approve,
    Cancel,
    Complete,
    Create,
    Decline,
    HandoffCommand,
    Proposal,
    Reject,
    Revise,
    Revoke,
    Step,
    Verify,
)
from .context import may_handle
from .events import Completed, Created, Fact, Judged, Revised, SentBack, Voted, moved
from .freshness import require_fresh
from .grant_rules import held_parent, require_future, require_share, stopped_from_above
from .handoff import Handoff
from .ids import handoff_id
from .lifecycle import MOVES, SENT_BACK, WAITING, Part, State
from .model import digest_of
from .packet import Packet
from .policy import Ruling, judge, require_admitted, require_voice, vote
from .refusals import Code, Refused, not_found, refuse
from .registry import Kind, Member
from .registry_rules import require_member
from .standing import Standing
from .templates import require_within_template
from .text import listed, quoted
from .times import spoken
from .transfers import require_none_open, require_not_taken_over
from .waits import if_going_in_circles, if_reworked_too_often, if_sent_back_too_often, timed_out

_START_OVER = "Cancel this handoff and create another."
_LOOK_AGAIN = "Read the handoff again, and decide on what it says now."
_ON_FRESH_FACTS = ("approve", "accept", "start")
_DESCRIBED = {
    Part.APPROVER: "a person with the role approver, other than its sender and receiver,",
    Part.SUPERIOR: "an admin, or someone above it in its chain,",
}


def handoff_facts(
    handoff: Handoff | None,
    command: HandoffCommand,
    signer: Member,
    standing: Standing,
    now: datetime,
) -> tuple[Fact, ...]:
    """The command's own fact, then any that the service adds on the sender's behalf."""
    if isinstance(command, Create):
        return _created(handoff, command, standing, now)
    if handoff is None or (handoff.tenant, handoff.id) != (command.tenant, command.handoff):
        raise not_found(command.handoff)

    # The signer's part comes first: every later refusal tells something about the handoff.
    require_part(handoff, command.verb, signer, standing.chain)
    if isinstance(command, Step):
        _require_current(handoff, command)
    require_state(handoff, command.verb, now)
    if isinstance(command, Step):
        _require_standing(handoff, command, standing, now)

    if command.verb in _ON_FRESH_FACTS:
        moment = max(now, standing.as_of)
        require_fresh(handoff.packet.facts, standing.sources, handoff.facts_at, moment)

    match command:
        case Reject(reason=why, cause=cause):
            return moved(State.REJECTED, why, cause), *if_sent_back_too_often(
                handoff, rejected=True
            )
        case Revise():
            return _revised(handoff, command, standing, now)
        case Complete():
            return _completed(handoff, command, standing)
        case Decline(verb="rework", reason=why):
            return _reworked(handoff, why, now)
        case Approve():
            return _voted(handoff, command, signer, standing)
        case Verify():
            _require_same(Code.STALE_DIGEST, "output", handoff.output, command.output)
            if handoff.packet.evidence.sign_off and signer.name != handoff.packet.verifier:
                detail = f"this result needs the sign-off of {handoff.packet.verifier}"
                raise refuse(Code.NOT_ALLOWED, detail, "Leave it to them.")
    reason = command.reason if isinstance(command, Decline | Cancel | Revoke) else None
    target = MOVES[command.verb].target
    sent_back = if_sent_back_too_often(handoff, rejected=False) if target in SENT_BACK else ()
    return moved(target, reason), *sent_back


def handoff_lapse(handoff: Handoff, standing: Standing, now: datetime) -> tuple[Fact, ...]:
    """What happens with no command: its deadline, an ending above it, or a new policy."""
    if handoff.is_final:
        return ()
    if is_overdue(handoff, now):
        return (moved(State.EXPIRED),)
    if stopped := stopped_from_above(handoff.holding, standing, now):
        return stopped
    if not _is_judged_by_an_old_policy(handoff, standing):
        return timed_out(handoff, standing.heartbeat, now)
    ruling = judge(standing.in_force, handoff.packet.matter)
    judged = Judged(type="judged", ruling=ruling)
    if ruling.denial:
        return judged, moved(State.DENIED, f"{ruling.source} says {quoted(ruling.denial, 500)}")
    return judged, *_without_a_person(ruling, handoff.hold)


def is_overdue(handoff: Handoff, now: datetime) -> bool:
    return handoff.due is not None and now >= handoff.due


def _created(
    handoff: Handoff | None, command: Create, standing: Standing, now: datetime
) -> tuple[Fact, ...]:
    derived = handoff_id(command.tenant, command.signer, command.key)
    if command.handoff != derived:
        raise refuse(
            Code.MALFORMED,
            "a handoff's id derives from its tenant, signer and idempotency key",
            "Sign it again with the derived id.",
            expected=derived,
            got=command.handoff,
        )
    if handoff is not None:
        raise refuse(Code.ALREADY_EXISTS, f"{derived} exists", "Use a new idempotency key.")
    parent, ruling = _examined(command, None, standing, now)
    created = Created(
        type="created",
        packet=command.packet,
        principal=parent.principal,
        ruling=ruling,
        hold=command.hold,
        leased=_is_for_an_agent(command.packet, standing),
        under=command.claim,
    )
    circling = if_going_in_circles(command.packet, standing.chain)
    return created, *(circling or _without_a_person(ruling, command.hold))


def _revised(
    handoff: Handoff, command: Revise, standing: Standing, now: datetime
) -> tuple[Fact, ...]:
    if handoff.revisions >= limits.REVISIONS:
        detail = f"the handoff has reached the limit of {limits.REVISIONS} revisions"
        raise refuse(Code.NOT_ALLOWED, detail, _START_OVER)
    for fixed in ("sender", "parent", "work", "mode", "bounds"):
        if getattr(command.packet, fixed) != getattr(handoff.packet, fixed):
            raise refuse(
                Code.NOT_ALLOWED,
                f"a revision cannot change the {fixed}",
                _START_OVER,
            )
    packet, resolves = command.packet, command.verb == "resolve"
    if resolves:
        _require_only_reassigned_or_extended(handoff.packet, packet)
    elif digest_of(packet) == handoff.digest:
        raise refuse(Code.NOT_ALLOWED, "the revision changes nothing", "Change the packet first.")
    _, ruling = _examined(command, handoff, standing, now)
    if handoff.has_run:
        require_covering(standing.own_balances, amounts_of(packet.authority.budget))
    revised = Revised(
        type="revised", packet=packet, ruling=ruling, leased=_is_for_an_agent(packet, standing)
    )
    circling = () if resolves else if_going_in_circles(packet, standing.chain)
    return revised, *(circling or _without_a_person(ruling, handoff.hold))


def _require_only_reassigned_or_extended(before: Packet, packet: Packet) -> None:
    """The rest is the sender's word, and an arbiter cannot put others in its mouth."""
    authority = packet.authority.but(expires=before.authority.expires)
    undone = packet.but(receiver=before.receiver, deadline=before.deadline, authority=authority)
    if digest_of(undone) != digest_of(before):
        detail = "resolving can change only the receiver, the deadline and the expiry"
        raise refuse(Code.NOT_ALLOWED, detail, _START_OVER)
    if packet.receiver != before.receiver and before.filtering.allowlisted:
        detail = f"its context was chosen for {before.receiver} by an allowlist"
        raise refuse(Code.NOT_ALLOWED, detail, _START_OVER)


def _is_for_an_agent(packet: Packet, standing: Standing) -> bool:
    return standing.members[packet.receiver].kind is Kind.AGENT


def _examined(
    command: Proposal, before: Handoff | None, standing: Standing, now: datetime
) -> tuple[Holding, Ruling]:
    """The packet's parent and ruling, once all that it names and asks for has been checked."""
    packet, had = command.packet, before.packet.authority if before else None
    signer = packet.sender if before else command.signer  # a reviser's part has been checked
    parent = held_parent(packet.parent, packet.sender, signer, standing)
    standing.require_live(now)
    require_claim(parent, command.claim)
    require_member(packet.receiver, "receiver", standing, besides=packet.sender)
    if packet.verifier:
        require_member(packet.verifier, "verifier", standing, besides=packet.receiver)
    if packet.arbiter and require_member(packet.arbiter, "arbiter", standing).kind is Kind.AGENT:
        raise refuse(Code.NOT_ALLOWED, "only a person can settle a dispute", "Name a person.")
    others = [each for each in standing.transfers if each.id != command.handoff]
    require_not_taken_over(others)
    if packet.mode == "transfer":  # so that the work has one owner
        require_none_open(others, "transfer it again")
    if witness := packet.evidence.signed_by:
        require_member(witness, "witness", standing, besides=packet.receiver)
    if packet.evidence.sign_off and standing.members[str(packet.verifier)].kind is Kind.AGENT:
        raise refuse(Code.NOT_ALLOWED, "only a person can sign off", "Name one as the verifier.")
    _require_same_work(parent, packet)
    _require_within_data(packet)
    if command.verb != "resolve":  # an arbiter may take the work on, and cannot change facts
        _require_sound_facts_and_arbiter(packet, before, standing, now)
    require_future(packet.due, now, "the handoff's deadline")
    if use := packet.template:
        require_within_template(use, standing.template, packet.authority, packet.receiver, now)
    require_share(parent, packet.authority, had, packet.receiver, "handoff", standing)
    ruling = judge(standing.in_force, packet.matter)
    require_admitted(standing.in_force, ruling, packet.sender, standing.recent)
    standing.require_no_veto("handoffs", command)
    return parent, ruling


def _require_sound_facts_and_arbiter(
    packet: Packet, before: Handoff | None, standing: Standing, now: datetime
) -> None:
    if packet.arbiter == packet.receiver:
        raise refuse(
            Code.NOT_ALLOWED, "the receiver cannot settle its own disputes", "Name another."
        )
    if any(fact.read_at and fact.read_at > now + limits.CLOCK_SKEW for fact in packet.facts):
        raise refuse(
            Code.MALFORMED, "a fact's read_at lies in the future", "Check it, and the clock."
        )
    signed_at = (
        before.facts_at if before and before.packet.facts == packet.facts else standing.as_of
    )
    require_fresh(packet.facts, standing.sources, signed_at, now)


def _require_same_work(parent: Holding, packet: Packet) -> None:
    if parent.heritage and (lost := parent.heritage.lost_in(packet.heritage)):
        detail = f"the packet alters or drops {lost}, which {parent.id} passes down"
        raise refuse(Code.ALTERS_WORK, detail, "Leave it out, and the client fills it in.")


def _require_within_data(packet: Packet) -> None:
    for item, label in packet.filtering.labels.items():
        if label.data and not may_handle(packet.authority, label.data):
            raise refuse(
                Code.EXCEEDS_AUTHORITY,
                f"the item {quoted(item)} is {label.data}, and no rule of the authority lists that",
                "Leave the item out, or add its class to a rule's data.",
            )


def _completed(handoff: Handoff, command: Complete, standing: Standing) -> tuple[Fact, ...]:
    require_none_open(standing.own_transfers, "complete")
    verdict = standing.findings.get(command.key)
    if verdict is None:
        raise refuse(Code.NOT_ALLOWED, "the result was not inspected", "Send it by itself.")
    if not verdict.allowed:
        return SentBack(type="failed_inspection", reason=verdict.reason), *if_reworked_too_often(
            handoff
        )
    returned = {"output": command.output, "evidence": command.evidence, "notes": command.notes}
    return (Completed.of({"type": "completed", **returned}),)


def _reworked(handoff: Handoff, why: str, now: datetime) -> tuple[Fact, ...]:
    """It is offered anew, so that all which its completion ended stays ended."""
    escalated = if_reworked_too_often(handoff)
    if not escalated:
        require_future(handoff.packet.due, now, "the handoff's deadline")
    return SentBack(type="rework", reason=why), *(escalated or (moved(State.OFFERED),))


def _voted(
    handoff: Handoff, command: Approve, signer: Member, standing: Standing
) -> tuple[Fact, ...]:
    _require_same(Code.WRONG_RECEIVER, "receiver", handoff.packet.receiver, command.receiver)
    _require_same(Code.STALE_POLICY, "policy", handoff.policy, command.policy)
    needs, amount = handoff.ruling.needs, handoff.packet.authority.money
    if missing := vote(
        standing.in_force, needs, handoff.approvals, standing.members, signer, amount
    ):
        return (Voted(type="voted", needed=missing),)
    return moved(State.APPROVED), *_offer(handoff.hold)


def _without_a_person(ruling: Ruling, hold: bool) -> tuple[Fact, ...]:
    return () if ruling.needs else (moved("approved_by_policy"), *_offer(hold))


def _offer(hold: bool) -> tuple[Fact, ...]:
    return () if hold else (moved(State.OFFERED),)


def _is_judged_by_an_old_policy(handoff: Handoff, standing: Standing) -> bool:
    return handoff.state in WAITING and handoff.policy != standing.in_force.digest


def _require_standing(handoff: Handoff, command: Step, standing: Standing, now: datetime) -> None:
    """A revocation or a new policy binds at once, before the handoff's workflow has heard of it."""
    standing.require_live(now, handoff.holding)
    if _is_judged_by_an_old_policy(handoff, standing) and not isinstance(command, Revise):
        detail = "the policy has changed, and the handoff is being judged again"
        raise refuse(Code.STALE_POLICY, detail, _LOOK_AGAIN)


def require_part(
    handoff: Handoff, verb: str, signer: Member, above: Sequence[LinkState] = ()
) -> None:
    allowed = MOVES[verb].by
    if parts_of(signer, handoff, above) & set(allowed):
        if allowed == (Part.APPROVER,) and handoff.ruling.needs:
            require_voice(handoff.ruling.needs, signer)
        return
    who = _DESCRIBED.get(allowed[0]) or "its " + listed(allowed)
    names = dict.fromkeys(handoff.cast[part] for part in allowed if part in handoff.cast)
    raise refuse(
        Code.WRONG_RECEIVER if allowed == (Part.RECEIVER,) else Code.NOT_ALLOWED,
        f"{signer.name} cannot {verb} this handoff; only {who} can",
        "Leave it to them, or act as them (--as NAME) if the key is yours.",
        expected=listed(names) if names and may_read(signer, handoff) else None,
        got=signer.name,
    )


def _require_current(handoff: Handoff, command: Step) -> None:
    if command.digest != handoff.digest:
        raise _stale(Code.STALE_DIGEST, "packet", handoff, handoff.digest, command.digest)
    if command.version != handoff.version:
        raise _stale(Code.STALE_VERSION, "version", handoff, handoff.version, command.version)


def _stale(code: Code, what: str, handoff: Handoff, current: object, named: object) -> Refused:
    detail = f"the command names a {what} that is not the current one; {handoff.last}"
    return refuse(code, detail, _LOOK_AGAIN, expected=current, got=named)


def require_state(handoff: Handoff, verb: str, now: datetime) -> None:
    sources = MOVES[verb].sources
    if handoff.state not in sources:
        raise refuse(
            Code.WRONG_STATE,
            f"cannot {verb} a handoff in the state {handoff.state}; {handoff.last}",
            handoff.outlook,
            expected=listed(sources),
            got=handoff.state,
        )
    # A signal can overtake the timer that would have expired the handoff.
    if handoff.due and is_overdue(handoff, now):
        raise refuse(
            Code.DEADLINE_PASSED,
            f"the handoff's time ran out at {spoken(handoff.due)}",
            "Create a new handoff if the work is still wanted.",
        )


def _require_same(code: Code, what: str, current: str | None, named: str) -> None:
    if named != current:
        detail = f"the command names another {what} than the handoff has"
        raise refuse(code, detail, _LOOK_AGAIN, expected=current, got=named)
