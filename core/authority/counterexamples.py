"""Finding an action that proves that one rule permits more than others do."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from .check import rule_permits
from .model import Action, Facet, Rule

# Avoiding several rules' ranges at once is a hard search, so its steps are limited.
_SEARCH_STEPS = 2_000


def example(
    capability: str, inner: Rule, outer_rules: Sequence[Rule], facet: Facet | None = None
) -> Action | None:
    """Find an action that `inner` permits and no outer rule does, violating the first in `facet`.

    An action may list many values, so an outer rule that lacks one is violated by adding it. The
    remaining rules must all be violated at once, by the choice of arguments.
    """
    first = facet if facet is not Facet.ARGUMENTS else None
    lacks = [
        _lacking(inner, outer, first if n == 0 else None) for n, outer in enumerate(outer_rules)
    ]
    if first and lacks[0] is None:
        return None
    if facet is Facet.ARGUMENTS:
        lacks[0] = None
    left = [outer for outer, lack in zip(outer_rules, lacks, strict=True) if lack is None]
    arguments = _arguments_violating(inner, left)
    if arguments is None:
        return None
    action = Action(capability=capability, arguments=arguments)
    for number, (outer, lack) in enumerate(zip(outer_rules, lacks, strict=True)):
        if lack and (number == 0 or rule_permits(outer, action)):
            field, value = lack
            added = value if field is Facet.AMOUNT else (*getattr(action, field), value)
            action = action.replace(**{field: added})
    return action


def _lacking(inner: Rule, outer: Rule, only: Facet | None) -> tuple[Facet, Any] | None:
    """Find a value that an action may name under `inner` but not under `outer`."""
    for facet, patterns in outer.facet_patterns.items():
        if only not in (None, facet):
            continue
        own = inner.facet_patterns[facet]
        beyond = (pattern for pattern in own.patterns if not patterns.covers(pattern))
        values = (value for pattern in beyond for value in patterns.instances(pattern))
        for value in islice(values, _SEARCH_STEPS):
            if own.matches(value) and not patterns.matches(value):
                return facet, value
    amount = inner.max_amount
    if only in (None, Facet.AMOUNT) and amount and not amount.fits(outer.max_amount):
        return Facet.AMOUNT, amount
    return None


def _arguments_violating(inner: Rule, outer_rules: list[Rule]) -> dict[str, Any] | None:
    # Omitting an argument that `inner` leaves free violates every rule with a condition on it.
    outer_rules = [
        outer for outer in outer_rules if outer.arguments.keys() <= inner.arguments.keys()
    ]
    samples = {
        name: list(condition.samples(r.arguments[name] for r in outer_rules if name in r.arguments))
        for name, condition in inner.arguments.items()
    }
    steps = iter(range(_SEARCH_STEPS))

    def search(chosen: dict[str, Any], left: list[Rule]) -> dict[str, Any] | None:
        if not left:
            return {name: values[0] for name, values in samples.items()} | chosen
        for name, condition in left[0].arguments.items():
            for value in () if name in chosen else samples[name]:
                if condition.admits(value):
                    continue
                if next(steps, None) is None:
                    return None
                remaining = [outer for outer in left if _admits(outer, name, value)]
                if (found := search(chosen | {name: value}, remaining)) is not None:
                    return found
        return None

    return search({}, outer_rules)


def _admits(rule: Rule, name: str, value: object) -> bool:
    return name not in rule.arguments or rule.arguments[name].admits(value)
