"""Whether a child authority lies within its parent."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, filterfalse, islice

from ..base import versions
from ..base.text import visible
from ..base.times import spoken
from .check import permits, rules_for, some
from .counterexamples import example
from .model import Action, Authority, Facet, Rule, Violation, gaps, loose_arguments
from .patterns import readable
from .version_1 import with_exact_denies

_SHOWN = 8
_PREPOSITIONS = {Facet.RESOURCES: "", Facet.DATA: "on ", Facet.RECIPIENTS: "to "}


def compare(
    parent: Authority,
    child: Authority,
    holder: str = "the parent",
    asker: str = "the child",
    rules: int = versions.CURRENT,
) -> tuple[Violation, ...]:
    """How `child` exceeds `parent`; empty only if it permits nothing that `parent` does not."""
    if rules < versions.RESTRICTIONS_MATCH_ANY_SPELLING:
        parent, child = with_exact_denies(parent), with_exact_denies(child)
    comparison = _Comparison(parent, child, holder, asker)
    in_rules = chain.from_iterable(map(comparison.of_rule, child.allow))
    unique = {violation.message: violation for violation in islice(in_rules, _SHOWN)}
    return (*unique.values(), *islice(comparison.of_budget(), _SHOWN), *comparison.of_reach())


@dataclass(frozen=True)
class _Comparison:
    parent: Authority
    child: Authority
    holder: str
    asker: str

    @cached_property
    def lost_denies(self) -> list[str]:
        return list(filterfalse(self.child.denied.matches, self.parent.deny))

    def of_rule(self, rule: Rule) -> Iterator[Violation]:
        if any(condition.one_of == () for condition in rule.arguments.values()):
            return  # it permits nothing
        shortfalls: dict[int, list[Facet]] = {}

        def shortfall(rival: Rule) -> list[Facet]:
            if id(rival) not in shortfalls:
                shortfalls[id(rival)] = list(gaps(rule, rival))
            return shortfalls[id(rival)]

        # Any two name patterns are nested or apart, so these stand for every name in the rule.
        own = filterfalse(self.child.denied.matches, rule.capabilities)
        spellings_in = self.parent.denied.spellings_in
        lost = (it for deny in self.lost_denies for it in spellings_in(deny, rule.doing))
        for capability in chain(own, lost):
            rivals = rules_for(self.parent, capability)
            if not rivals:
                yield self._of_capability(capability, rule)
            elif all(map(shortfall, rivals)):
                rivals.sort(key=lambda rival: len(shortfall(rival)))
                found = [self._of_gap(capability, rule, rivals, f) for f in shortfall(rivals[0])]
                yield from [each for each in found if each.example] or found[:1]

    def of_budget(self) -> Iterator[Violation]:
        money = self.child.money
        if money and not money.fits(self.parent.money):
            held = self.parent.money or "no money"
            yield _violation(Facet.BUDGET, f"{money} asked; {self.holder} holds {held}")
        for counter, limit in self.parent.counters.items():
            asked = self.child.counters.get(counter)
            if asked is None or asked > limit:
                unstated = f"the budget must state {counter}, or they are unlimited"
                what = unstated if asked is None else f"{asked} {counter} asked"
                yield _violation(Facet.BUDGET, f"{what}; {self.holder} holds {limit}")

    def of_reach(self) -> Iterator[Violation]:
        parent, child = self.parent, self.child
        if child.expires > parent.expires:
            until = f"{self.holder} holds it until {spoken(parent.expires)}"
            yield _violation(Facet.EXPIRES, f"{spoken(child.expires)} asked; {until}")
        if parent.depth == 0:
            yield _violation(Facet.DEPTH, f"{self.holder} holds depth 0, so can pass nothing on")
        elif child.depth >= parent.depth:
            most = f"{self.holder} can pass on at most {parent.depth - 1}"
            yield _violation(Facet.DEPTH, f"depth {child.depth} asked; {most}")

    def _of_capability(self, capability: str, rule: Rule) -> Violation:
        if self.parent.denied.matches(capability):
            held = "is denied that; repeat the deny, or leave the capability out"
        else:
            held = "holds " + some(each for r in self.parent.allow for each in r.capabilities)
        action = self._named(example(capability, rule, []))
        message = f"{self.asker} could {capability}; {self.holder} {held}"
        return _violation(Facet.CAPABILITIES, message, action)

    def _of_gap(self, capability: str, rule: Rule, rivals: list[Rule], facet: Facet) -> Violation:
        closest = rivals[0]
        action = self._named(example(capability, rule, rivals, facet))
        if action is None:
            return _violation(
                facet,
                f"several rules or patterns of {self.holder} cover {capability} only jointly;"
                " split it so that each part lies within one",
            )
        if facet is Facet.AMOUNT:
            asked = f"for {action.amount}"
            held = f"at most {closest.max_amount} an action" if closest.max_amount else "no money"
        elif facet is Facet.ARGUMENTS:
            name = next(loose_arguments(rule, closest))
            asked = f"with {name} {rule.arguments.get(name, 'left free')}"
            held = f"it only with {name} {closest.arguments[name]}"
        else:
            asked = _PREPOSITIONS[facet] + getattr(action, facet)[0]
            held = some(closest.touching[facet].patterns)
        message = f"{self.asker} could {action.capability} {asked}; {self.holder} holds {held}"
        return _violation(facet, message, action)

    def _named(self, action: Action | None) -> Action | None:
        """The example with a plain name in place of a wildcard, where it still proves the point."""
        if action is None:
            return None
        named = action.but(capability=readable(action.capability))
        return named if permits(self.child, named) and not permits(self.parent, named) else action


def _violation(facet: Facet, message: str, action: Action | None = None) -> Violation:
    return Violation(facet=facet, message=visible(message), example=action)
