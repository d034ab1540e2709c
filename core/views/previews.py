"""What a new policy or template would change: its text, and the work that is waiting."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import unified_diff
from typing import Literal, get_args

from ..authority.templates import Template, TemplateDraft
from ..base.ids import is_action
from ..base.model import Reply
from ..base.text import listed, quoted
from ..policy import Policy, PolicyDraft, PolicyInput, Ruling, describe_needs, evaluate
from ..policy.calls import CallView
from ..protocol.events import Judged, Moved
from ..rules.decision_context import SystemContext
from ..rules.handoffs import handoff_system_transition
from ..state.action import ActionRecord
from ..state.handoff import Handoff
from ..state.lifecycle import State

Outcome = Literal[
    "denied", "approved", "needs_approval", "other_approvers", "loses_votes", "asks_again"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_Found = tuple[Outcome, str, tuple[str, ...]]  # with its detail, and whose votes are lost
_MOST_LISTED = 100  # of each outcome
_HEADINGS: dict[Outcome, str] = {
    "denied": "would be denied",
    "approved": "would go ahead with no person's approval",
    "needs_approval": "would go back to waiting for approval",
    "other_approvers": "would need other approvers",
    "loses_votes": "would lose the votes so far",
    "asks_again": "would be asked for again",
}


class Effect(Reply):
    """What would happen to one waiting handoff or action."""

    id: str
    what: str
    """A handoff's goal, or an action's capability and amount."""
    outcome: Outcome
    detail: str
    lost_votes: tuple[str, ...] = ()


class Preview(Reply):
    """What setting a policy or a template would do. It changes nothing."""

    replaces: int | None
    """The version in force, if there is one."""
    version: int
    """The version that it would get. It equals `replaces` if nothing would change."""
    diff: tuple[str, ...]
    """A unified diff of the two as YAML, without the file headers."""
    counts: dict[Outcome, int] = {}
    """How many waiting handoffs and actions would have each outcome."""
    effects: tuple[Effect, ...] = ()
    """The oldest 100 of each outcome."""
    warnings: tuple[str, ...] = ()
    """Who could no longer sign in, approve or work, in sentences."""
    unaffected: int = 0
    """How many handoffs go on as they are. For a template: those made from its earlier versions."""

    @property
    def is_a_change(self) -> bool:
        return self.version != self.replaces

    @property
    def rest(self) -> str:
        """Say what the list leaves out."""
        voided = "Each action above is voided, and listed by what its guard hears on asking again. "
        return voided * any(is_action(it.id) for it in self.effects) + self._unlisted()

    def _unlisted(self) -> str:
        if not self.unaffected:
            return f"No {'other ' * bool(self.counts)}waiting work is affected."
        if self.unaffected == 1:
            return "1 waiting handoff goes on as it is."
        return f"{self.unaffected:,} waiting handoffs go on as they are."

    def with_effects(self, found: Sequence[Effect | None]) -> "Preview":
        """Add what happens to each waiting handoff or action. None stands for no change."""
        effects = [each for each in found if each]
        counts = Counter(each.outcome for each in effects)
        by_outcome = ([it for it in effects if it.outcome == each] for each in OUTCOMES)
        return self.replace(
            counts={each: counts[each] for each in OUTCOMES if counts[each]},
            effects=tuple(it for some in by_outcome for it in some[:_MOST_LISTED]),
            unaffected=len(found) - len(effects),
        )

    def sections(self) -> Iterable[tuple[str, list[Effect], int]]:
        """Yield each outcome's heading, its listed effects, and how many more there are."""
        for outcome, count in self.counts.items():
            some = [each for each in self.effects if each.outcome == outcome]
            yield f"{count:,} {_HEADINGS[outcome]}", some, count - len(some)


def diff_of(old: Sequence[str], new: Sequence[str]) -> tuple[str, ...]:
    return tuple(unified_diff(old, new, lineterm=""))[2:]


def is_unchanged(draft: PolicyDraft | TemplateDraft, current: Policy | Template) -> bool:
    """Return whether the draft says what is in force, so that it gets no new version."""
    return draft.after(current.version - 1).digest == current.digest


def effect_on(ctx: SystemContext, policy: Policy) -> Effect | None:
    """Run the system transition that the worker would, as if `policy` were in force."""
    ctx.policy, subject = policy, ctx.subject
    if isinstance(subject, Handoff):
        return _on_a_handoff(subject, ctx)
    assert isinstance(subject, ActionRecord), "no grant waits"
    return _on_an_action(subject, ctx, policy)


def _on_a_handoff(handoff: Handoff, ctx: SystemContext) -> Effect | None:
    match handoff_system_transition(handoff, ctx, ctx.as_of):
        case Judged(), Moved(type="denied", reason=why):
            found: _Found = "denied", str(why), ()
        case Judged(ruling=ruling), *_ if handoff.state is State.CREATED:
            found = _compare(handoff, ruling, ctx)
        case Judged(ruling=ruling), *_ if ruling.needs:
            found = "needs_approval", *_compare(handoff, ruling, ctx)[1:]
        case _:  # it stays approved, or is ending for another reason
            return None
    return None if found[0] == "asks_again" else _effect(handoff.id, handoff.packet.goal, found)


def _on_an_action(action: ActionRecord, ctx: SystemContext, policy: Policy) -> Effect:
    """A new policy voids the action, so say what its guard would hear when it asks again."""
    terms = action.terms
    # The terms hold only the arguments that were checked. Try with none besides, and with any.
    calls = (CallView(terms.action, may_have_more_arguments=it) for it in (False, True))
    least, most = (evaluate(policy, PolicyInput.action(it.action, ctx.parent, it)) for it in calls)
    if least.denial or (least.denial, {*least.needs}) == (most.denial, {*most.needs}):
        found = _compare(action, least, ctx)
    else:
        detail = "the outcome depends on its arguments, which its guard checks"
        found = "asks_again", detail, _voters(action, ctx)
    amount = f" for {terms.amount}" if terms.amount else ""
    return _effect(action.id, f"{action.holder} calls {terms.capability}{amount}", found)


def _compare(subject: Handoff | ActionRecord, ruling: Ruling, ctx: SystemContext) -> _Found:
    if ruling.denial:
        return "denied", f"{ruling.source} says {quoted(ruling.denial, 500)}", ()
    if not ruling.needs:
        return "approved", f"{ruling.source} allows it", ()
    before, voters = subject.ruling.needs, _voters(subject, ctx)
    detail = f"{ruling.source} asks for {describe_needs(ruling.needs)}"
    if {*ruling.needs} != {*before}:
        instead = describe_needs(before) if before else "nobody"
        return "other_approvers", f"{detail}, in place of {instead}", voters
    return "loses_votes" if voters else "asks_again", detail, voters


def _voters(subject: Handoff | ActionRecord, ctx: SystemContext) -> tuple[str, ...]:
    return tuple(vote.approver for vote in ctx.recounted(subject).approvals)


def _effect(name: str, what: str, found: _Found) -> Effect:
    outcome, detail, lost = found
    if lost:
        detail += f"; it loses the vote{'s' * (len(lost) > 1)} of {listed(lost, 'and')}"
    return Effect(id=name, what=what[:200], outcome=outcome, detail=detail, lost_votes=lost)
