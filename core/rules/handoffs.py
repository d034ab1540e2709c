"""Rules for commands on a handoff: whether an authentic one is allowed, and what it causes."""

from collections.abc import Sequence
from datetime import datetime

from ..authority.refusals import Code, Refused, not_found, refuse
from ..base.text import listed, quoted
from ..base.times import format_time
from ..identity.members import Kind, Member
from ..policy import count_vote, require_eligible_voter
from ..protocol.commands import (
    Advance,
    Approve,
    Cancel,
    Complete,
    Create,
    Decline,
    HandoffCommand,
    Pause,
    Reject,
    Relay,
    Revise,
    Revoke,
    Step,
    Verify,
)
from ..protocol.events import (
    Claimed,
    Completed,
    EventPayload,
    Judged,
    Resumed,
    SentBack,
    moved,
    voted,
)
from ..state.access import may_read, roles_in_handoff
from ..state.handoff import Handoff
from ..state.lifecycle import SENT_BACK, TRANSITIONS, WAITING, HandoffRole, State
from ..state.timeouts import (
    escalate_if_interrupted,
    escalate_if_reworked_too_often,
    escalate_if_sent_back_too_often,
    on_deadline,
    on_timeout,
)
from ..state.transfers import current_transfers, require_none_open
from ..state.votes import with_void_votes
from ..terms.chains import LinkState
from .claims import require_claimable_group, require_may_claim
from .conversations import decide_pause, decide_relay
from .decision_context import HandoffContext, SystemContext
from .grants import require_future, revoke_if_chain_halted
from .proposals import approve_if_policy_allows, decide_create, decide_revise, offer_unless_held

_LOOK_AGAIN = "Read the handoff again, and decide on what it says now."
_NEED_FRESH_FACTS = ("approve", "accept", "start")
_ROLE_DESCRIPTIONS = {
    HandoffRole.APPROVER: "a person with the role approver, other than its sender and receiver,",
    HandoffRole.SUPERIOR: "an admin, or someone above it in its chain,",
}


def decide_handoff_command(
    handoff: Handoff | None,
    command: HandoffCommand,
    signer: Member,
    ctx: HandoffContext,
    now: datetime,
) -> tuple[EventPayload, ...]:
    """Return the command's own event payload, then any that the service adds for the sender."""
    if isinstance(command, Create):
        return decide_create(handoff, command, ctx, now)
    if handoff is None or (handoff.tenant, handoff.id) != (command.tenant, command.handoff):
        raise not_found(command.handoff)

    # Check the signer's role first: every later refusal reveals something about the handoff.
    require_handoff_role(handoff, command.verb, signer, ctx.chain)
    if isinstance(command, Step):
        _require_current(handoff, command)
    require_state(handoff, command.verb, now)
    if isinstance(command, Step):
        _require_live_chain_and_policy(handoff, command, ctx, now)

    if command.verb in _NEED_FRESH_FACTS:
        ctx.require_fresh(handoff.packet.facts, handoff.facts_at, max(now, ctx.as_of))

    match command:
        case Reject(reason=why, cause=cause):
            escalated = escalate_if_sent_back_too_often(handoff, rejected=True)
            return moved(State.REJECTED, why, cause), *escalated
        case Revise():
            return decide_revise(handoff, command, ctx, now)
        case Complete():
            return _decide_complete(handoff, command, ctx)
        case Decline(verb="rework", reason=why):
            return _decide_rework(handoff, why, now)
        case Approve():
            return _decide_vote(handoff, command, signer, ctx)
        case Advance(verb="claim"):
            require_may_claim(handoff, command, signer, ctx, now)
            return (Claimed(type="claimed", leased=signer.kind is Kind.AGENT),)
        case Pause():
            return (decide_pause(handoff, command),)
        case Advance(verb="resume"):
            return (Resumed(type="resumed"),)
        case Relay():
            ctx.require_live(now, handoff.delegation)
            return (decide_relay(handoff, command),)
        case Verify():
            _require_same(Code.STALE_DIGEST, "output", handoff.output, command.output)
            if handoff.packet.evidence.sign_off and signer.name != handoff.packet.verifier:
                detail = f"this result needs the sign-off of {handoff.packet.verifier}"
                raise refuse(Code.NOT_ALLOWED, detail, "Leave it to them.")
            if ctx.has_open_child:
                detail = "the handoffs below it are still being stopped, and its receipt lists them"
                raise refuse(Code.CHILDREN_OPEN, detail, "Verify it again in a moment.")
    reason = command.reason if isinstance(command, Decline | Cancel | Revoke) else None
    target = TRANSITIONS[command.verb].target or handoff.state
    if target in SENT_BACK:
        return moved(target, reason), *escalate_if_sent_back_too_often(handoff, rejected=False)
    return (moved(target, reason),)


def handoff_system_transition(
    handoff: Handoff, ctx: SystemContext, now: datetime
) -> tuple[EventPayload, ...]:
    """Return what happens without a command: after a deadline, an ended parent or a new policy."""
    if handoff.is_final:
        return ()
    stopped = revoke_if_chain_halted(handoff.delegation, ctx, now)
    if is_overdue(handoff, now):
        return (moved(State.EXPIRED),) if stopped else on_deadline(handoff)
    if stopped:
        return stopped
    if ctx.interrupted and (escalated := escalate_if_interrupted(handoff)):
        return escalated
    if not _has_stale_policy(handoff, ctx):
        return on_timeout(handoff, ctx.heartbeat, now)
    ruling = ctx.evaluate_packet(handoff.packet)
    judged = Judged(type="judged", ruling=ruling)
    if ruling.denial:
        return judged, moved(State.DENIED, f"{ruling.source} says {quoted(ruling.denial, 500)}")
    if ruling.needs_a_new_quote_after(handoff.ruling):
        why = f"policy {ruling.version} wants its sender's device attested"
        return judged, moved(State.DENIED, why)
    members = ctx.group_members(handoff.packet)
    return judged, *approve_if_policy_allows(ruling, handoff.hold, members)


def is_overdue(handoff: Handoff, now: datetime) -> bool:
    return handoff.due is not None and now >= handoff.due


def _decide_complete(
    handoff: Handoff, command: Complete, ctx: HandoffContext
) -> tuple[EventPayload, ...]:
    # An earlier command in the same request may have claimed it again.
    require_none_open(current_transfers(handoff.delegation, ctx.own_transfers), "complete")
    result = ctx.check_results.get(command.key)
    if result is None:
        raise refuse(Code.NOT_ALLOWED, "the result was not inspected", "Send it by itself.")
    if not result.allowed:
        failed = SentBack(type="failed_inspection", reason=result.reason)
        return failed, *escalate_if_reworked_too_often(handoff)
    returned = {"output": command.output, "evidence": command.evidence, "notes": command.notes}
    return (Completed.of({"type": "completed", **returned}),)


def _decide_rework(handoff: Handoff, why: str, now: datetime) -> tuple[EventPayload, ...]:
    """Offer it again rather than resume it, so that whatever its completion ended stays ended."""
    escalated = escalate_if_reworked_too_often(handoff)
    if not escalated:
        require_future(handoff.packet.due, now, "the handoff's deadline")
    return SentBack(type="rework", reason=why), *(escalated or (moved(State.OFFERED),))


def _decide_vote(
    handoff: Handoff, command: Approve, signer: Member, ctx: HandoffContext
) -> tuple[EventPayload, ...]:
    _require_same(Code.WRONG_RECEIVER, "receiver", handoff.packet.receiver, command.receiver)
    _require_same(Code.STALE_POLICY, "policy", handoff.policy, command.policy)
    needs, amount = handoff.ruling.needs, handoff.packet.authority.money
    counted, voters = ctx.recounted(handoff), ctx.voters(handoff)
    missing = count_vote(ctx.current_policy, needs, counted.approvals, voters, signer, amount)
    members = ctx.group_members(handoff.packet)
    payload = with_void_votes(voted(missing, command.members), handoff, counted)
    current, named = ", ".join(members), ", ".join(payload.members)
    _require_same(Code.WRONG_RECEIVER, "set of members", current, named)
    if handoff.packet.group:
        claimants = handoff.members_after(payload, signer.name)
        require_claimable_group(handoff.packet, members, claimants)
    return (payload,) if missing else (payload, *offer_unless_held(handoff.hold))


def _has_stale_policy(handoff: Handoff, ctx: HandoffContext | SystemContext) -> bool:
    return handoff.state in WAITING and handoff.policy != ctx.current_policy.digest


def _require_live_chain_and_policy(
    handoff: Handoff, command: Step, ctx: HandoffContext, now: datetime
) -> None:
    """Enforce a revocation or a new policy at once, before the handoff's workflow is notified."""
    ctx.require_live(now, handoff.delegation)
    if _has_stale_policy(handoff, ctx) and not isinstance(command, Revise):
        detail = "the policy has changed, and the handoff is being evaluated again"
        raise refuse(Code.STALE_POLICY, detail, _LOOK_AGAIN)


def require_handoff_role(
    handoff: Handoff, verb: str, signer: Member, above: Sequence[LinkState] = ()
) -> None:
    allowed = TRANSITIONS[verb].by
    if roles_in_handoff(signer, handoff, above) & set(allowed):
        if allowed == (HandoffRole.APPROVER,) and handoff.ruling.needs:
            require_eligible_voter(handoff.ruling.needs, signer)
        return
    named = [role for role in allowed if role in handoff.participants]
    who = _ROLE_DESCRIPTIONS.get(allowed[0]) or "its " + listed(named)
    names = dict.fromkeys(handoff.participants[role] for role in named)
    is_for_receiver = allowed[0] is HandoffRole.RECEIVER
    if is_for_receiver and signer.name in handoff.members and not handoff.claimer:
        who = "the member who has claimed it"
    if HandoffRole.MEMBER in allowed and handoff.packet.group:
        who = "a member whom its approval named, and who has no other role in it,"
        names = dict.fromkeys(handoff.members)
    raise refuse(
        Code.WRONG_RECEIVER if is_for_receiver else Code.NOT_ALLOWED,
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
    sources = TRANSITIONS[verb].sources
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
        detail = f"the handoff's time ran out at {format_time(handoff.due)}"
        raise refuse(
            Code.DEADLINE_PASSED, detail, "Create a new handoff if the work is still wanted."
        )


def _require_same(code: Code, what: str, current: str | None, named: str) -> None:
    if named != current:
        detail = f"the command names another {what} than the handoff has"
        raise refuse(code, detail, _LOOK_AGAIN, expected=current, got=named)
