"""Whether a child authority lies within its parent."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, filterfalse, islice

from ..base import versions
from ..base.times import format_time
from .check import list_some, permits, rules_for, violation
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
    requester: str = "the child",
    rules: int = versions.CURRENT,
) -> tuple[Violation, ...]:
    """Return how `child` exceeds `parent`. An empty result means that it permits nothing more."""
    if rules < versions.RESTRICTIONS_MATCH_ANY_SPELLING:
        parent, child = with_exact_denies(parent), with_exact_denies(child)
    comparison = _Comparison(parent, child, holder, requester)
    in_rules = chain.from_iterable(map(comparison.of_rule, child.allow))
    unique = {each.message: each for each in islice(in_rules, _SHOWN)}
    return (
        *unique.values(),
        *islice(comparison.of_budget(), _SHOWN),
        *comparison.of_expiry_and_depth(),
    )


@dataclass(frozen=True)
class _Comparison:
    parent: Authority
    child: Authority
    holder: str
    requester: str

    @cached_property
    def lost_denies(self) -> list[str]:
        return list(filterfalse(self.child.denied.matches, self.parent.deny))

    def of_rule(self, rule: Rule) -> Iterator[Violation]:
        if any(condition.one_of == () for condition in rule.arguments.values()):
            return  # it permits nothing
        shortfalls: dict[int, list[Facet]] = {}

        def shortfall(parent_rule: Rule) -> list[Facet]:
            if id(parent_rule) not in shortfalls:
                shortfalls[id(parent_rule)] = list(gaps(rule, parent_rule))
            return shortfalls[id(parent_rule)]

        # Any two name patterns are nested or disjoint, so these represent every name in the rule.
        own = filterfalse(self.child.denied.matches, rule.capabilities)
        spellings_in = self.parent.denied.spellings_in
        lost = (
            it for deny in self.lost_denies for it in spellings_in(deny, rule.capability_patterns)
        )
        for capability in chain(own, lost):
            parent_rules = rules_for(self.parent, capability)
            if not parent_rules:
                yield self._of_capability(capability, rule)
            elif all(map(shortfall, parent_rules)):
                parent_rules.sort(key=lambda parent_rule: len(shortfall(parent_rule)))
                facets = shortfall(parent_rules[0])
                found = [self._of_gap(capability, rule, parent_rules, each) for each in facets]
                yield from [each for each in found if each.example] or found[:1]

    def of_budget(self) -> Iterator[Violation]:
        money = self.child.money
        if money and not money.fits(self.parent.money):
            held = self.parent.money or "no money"
            yield violation(Facet.BUDGET, f"{money} asked; {self.holder} holds {held}")
        for counter, limit in self.parent.counters.items():
            asked = self.child.counters.get(counter)
            if asked is None or asked > limit:
                unstated = f"the budget must state {counter}, or they are unlimited"
                what = unstated if asked is None else f"{asked} {counter} asked"
                yield violation(Facet.BUDGET, f"{what}; {self.holder} holds {limit}")

    def of_expiry_and_depth(self) -> Iterator[Violation]:
        parent, child = self.parent, self.child
        if child.expires > parent.expires:
            until = f"{self.holder} holds it until {format_time(parent.expires)}"
            yield violation(Facet.EXPIRES, f"{format_time(child.expires)} asked; {until}")
        if parent.depth == 0:
            yield violation(Facet.DEPTH, f"{self.holder} holds depth 0, so can pass nothing on")
        elif child.depth >= parent.depth:
            most = f"{self.holder} can pass on at most {parent.depth - 1}"
            yield violation(Facet.DEPTH, f"depth {child.depth} asked; {most}")

    def _of_capability(self, capability: str, rule: Rule) -> Violation:
        if self.parent.denied.matches(capability):
            held = "is denied that; repeat the deny, or leave the capability out"
        else:
            held = "holds " + list_some(each for r in self.parent.allow for each in r.capabilities)
        action = self._named(example(capability, rule, []))
        message = f"{self.requester} could {capability}; {self.holder} {held}"
        return violation(Facet.CAPABILITIES, message, action)

    def _of_gap(
        self, capability: str, rule: Rule, parent_rules: list[Rule], facet: Facet
    ) -> Violation:
        closest = parent_rules[0]
        action = self._named(example(capability, rule, parent_rules, facet))
        if action is None:
            return violation(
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
            held = list_some(closest.facet_patterns[facet].patterns)
        message = f"{self.requester} could {action.capability} {asked}; {self.holder} holds {held}"
        return violation(facet, message, action)

    def _named(self, action: Action | None) -> Action | None:
        """Replace a wildcard in the example with a name, if it is then still a counterexample."""
        if action is None:
            return None
        named = action.replace(capability=readable(action.capability))
        return named if permits(self.child, named) and not permits(self.parent, named) else action
