"""Whether an authentic command may move a handoff, and what follows if it may."""

from collections.abc import Sequence
from datetime import datetime

from ..authority.refusals import Code, Refused, not_found, refuse
from ..base.text import listed, quoted
from ..base.times import spoken
from ..identity.members import Kind, Member
from ..policy import require_voice, vote
from ..protocol.commands import (
    Advance,
    Approve,
    Cancel,
    Complete,
    Create,
    Decline,
    HandoffCommand,
    Reject,
    Revise,
    Revoke,
    Step,
    Verify,
)
from ..protocol.events import Claimed, Completed, Fact, Judged, SentBack, moved, voted
from ..state.access import may_read, parts_of
from ..state.handoff import Handoff
from ..state.lifecycle import MOVES, SENT_BACK, WAITING, Part, State
from ..state.timeouts import (
    at_its_deadline,
    if_interrupted,
    if_reworked_too_often,
    if_sent_back_too_often,
    timed_out,
)
from ..state.transfers import current_transfers, require_none_open
from ..state.votes import with_void
from ..terms.chains import LinkState
from .decision_context import Standing
from .grants import require_future, stopped_from_above
from .groups import require_may_claim, require_usable
from .proposals import creation, revision, unless_a_person_is_needed, unless_held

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
        return creation(handoff, command, standing, now)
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
        standing.require_fresh(handoff.packet.facts, handoff.facts_at, moment)

    match command:
        case Reject(reason=why, cause=cause):
            return moved(State.REJECTED, why, cause), *if_sent_back_too_often(
                handoff, rejected=True
            )
        case Revise():
            return revision(handoff, command, standing, now)
        case Complete():
            return _completed(handoff, command, standing)
        case Decline(verb="rework", reason=why):
            return _reworked(handoff, why, now)
        case Approve():
            return _voted(handoff, command, signer, standing)
        case Advance(verb="claim"):
            require_may_claim(handoff, command, signer, standing, now)
            return (Claimed(type="claimed", leased=signer.kind is Kind.AGENT),)
        case Verify():
            _require_same(Code.STALE_DIGEST, "output", handoff.output, command.output)
            if handoff.packet.evidence.sign_off and signer.name != handoff.packet.verifier:
                detail = f"this result needs the sign-off of {handoff.packet.verifier}"
                raise refuse(Code.NOT_ALLOWED, detail, "Leave it to them.")
            if standing.has_open_child:
                detail = "the handoffs below it are still being stopped, and its receipt lists them"
                raise refuse(Code.CHILDREN_OPEN, detail, "Verify it again in a moment.")
    reason = command.reason if isinstance(command, Decline | Cancel | Revoke) else None
    target = MOVES[command.verb].target
    sent_back = if_sent_back_too_often(handoff, rejected=False) if target in SENT_BACK else ()
    return moved(target, reason), *sent_back


def handoff_lapse(handoff: Handoff, standing: Standing, now: datetime) -> tuple[Fact, ...]:
    """What happens with no command: its deadline, an ending above it, or a new policy."""
    if handoff.is_final:
        return ()
    stopped = stopped_from_above(handoff.holding, standing, now)
    if is_overdue(handoff, now):
        return (moved(State.EXPIRED),) if stopped else at_its_deadline(handoff)
    if stopped:
        return stopped
    if standing.interrupted and (escalated := if_interrupted(handoff)):
        return escalated
    if not _is_judged_by_an_old_policy(handoff, standing):
        return timed_out(handoff, standing.heartbeat, now)
    ruling = standing.ruling_on(handoff.packet)
    judged = Judged(type="judged", ruling=ruling)
    if ruling.denial:
        return judged, moved(State.DENIED, f"{ruling.source} says {quoted(ruling.denial, 500)}")
    if ruling.needs_a_new_quote_after(handoff.ruling):
        return judged, moved(
            State.DENIED, f"policy {ruling.version} wants its sender's device attested"
        )
    return judged, *unless_a_person_is_needed(
        ruling, handoff.hold, standing.group_of(handoff.packet)
    )


def is_overdue(handoff: Handoff, now: datetime) -> bool:
    return handoff.due is not None and now >= handoff.due


def _completed(handoff: Handoff, command: Complete, standing: Standing) -> tuple[Fact, ...]:
    # An earlier command of the same request may have claimed it anew.
    require_none_open(current_transfers(handoff.holding, standing.own_transfers), "complete")
    finding = standing.findings.get(command.key)
    if finding is None:
        raise refuse(Code.NOT_ALLOWED, "the result was not inspected", "Send it by itself.")
    if not finding.allowed:
        failed = SentBack(type="failed_inspection", reason=finding.reason)
        return failed, *if_reworked_too_often(handoff)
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
    counted = standing.recounted(handoff)
    missing = vote(standing.in_force, needs, counted.approvals, standing.members, signer, amount)
    members = standing.group_of(handoff.packet)
    fact = with_void(voted(missing, command.members), handoff, counted)
    _require_same(
        Code.WRONG_RECEIVER, "set of members", ", ".join(members), ", ".join(fact.members)
    )
    if handoff.packet.group:
        require_usable(handoff.packet, members, handoff.members_after(fact, signer.name))
    return (fact,) if missing else (fact, *unless_held(handoff.hold))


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
    named = [part for part in allowed if part in handoff.cast]
    who = _DESCRIBED.get(allowed[0]) or "its " + listed(named)
    names = dict.fromkeys(handoff.cast[part] for part in named)
    if signer.name in handoff.members and not handoff.claimer and allowed[0] is Part.RECEIVER:
        who = "the member who has claimed it"
    if Part.MEMBER in allowed and handoff.packet.group:
        who = "a member whom its approval named, and who neither sends, approves nor judges it,"
        names = dict.fromkeys(handoff.members)
    raise refuse(
        Code.WRONG_RECEIVER if allowed[0] is Part.RECEIVER else Code.NOT_ALLOWED,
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
