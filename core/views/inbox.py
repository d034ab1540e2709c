"""What a person can do about a handoff or an action now, and whether it is their turn."""

from collections.abc import Callable, Sequence
from datetime import datetime

from ..authority.refusals import Refused
from ..identity.members import Member
from ..policy import require_eligible_voter
from ..rules.actions import require_may_vote
from ..rules.handoffs import require_handoff_role, require_state
from ..state.action import ActionRecord
from ..state.handoff import Handoff
from ..state.lifecycle import NEXT_VERB, SENT_BACK, TRANSITIONS, State
from ..terms.chains import LinkState


def available_verbs(
    member: Member, handoff: Handoff, above: Sequence[LinkState], now: datetime
) -> list[str]:
    """Return the verbs worth offering. `decide` may still refuse one, as for lack of budget."""
    return [verb for verb in TRANSITIONS if _may(member, verb, handoff, above, now)]


def may_decide(member: Member, action: ActionRecord, now: datetime) -> bool:
    return _passes(lambda: require_may_vote(action, member, now))


def has_a_vote_left(member: Member, subject: Handoff | ActionRecord) -> bool:
    if any(it.approver == member.name and member.may_sign_with(it.key) for it in subject.approvals):
        return False
    return _passes(lambda: require_eligible_voter(subject.needed, member))


def waits_for(member: Member, subject: Handoff | ActionRecord, now: datetime) -> bool:
    if isinstance(subject, ActionRecord):
        return may_decide(member, subject, now) and has_a_vote_left(member, subject)
    if subject.is_final or not _may(member, NEXT_VERB[subject.state], subject, (), now):
        return False
    # A principal revises what they signed themselves, and any member may claim a group's offer.
    is_author = subject.state in SENT_BACK and any(k.id == subject.author_key for k in member.keys)
    is_open_to_many = subject.state in (State.CREATED, State.OFFERED)
    return is_author or is_open_to_many or subject.awaited == member.name


def search_text(subject: Handoff | ActionRecord) -> str:
    if isinstance(subject, ActionRecord):
        terms = subject.terms
        touched = (*terms.resources, *terms.recipients)
        words = [subject.holder, subject.link, terms.capability, *touched]
    else:
        packet = subject.packet
        words = [packet.goal, packet.sender, packet.receiver, subject.receiver, packet.work]
    return " ".join([subject.id, subject.principal, *words]).casefold()


def _may(
    member: Member, verb: str, handoff: Handoff, above: Sequence[LinkState], now: datetime
) -> bool:
    return (
        handoff.state in TRANSITIONS[verb].sources
        and _passes(lambda: require_state(handoff, verb, now))
        and _passes(lambda: require_handoff_role(handoff, verb, member, above))
        and (verb != "approve" or has_a_vote_left(member, handoff))
    )


def _passes(check: Callable[[], None]) -> bool:
    try:
        check()
    except Refused:
        return False
    return True
