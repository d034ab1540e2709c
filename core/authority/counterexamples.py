"""An action that proves that one rule reaches past another."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from .check import rule_permits
from .model import Action, Facet, Rule

# Dodging several rules' ranges at once is a hard search, so it is cut short rather than let run.
_SEARCH_STEPS = 2_000


def example(
    capability: str, inner: Rule, rivals: Sequence[Rule], facet: Facet | None = None
) -> Action | None:
    """An action that `inner` permits and no rival does. It beats the first rival in `facet`.

    An action may list many things, so each rival that lacks one is beaten by adding it. The rest
    have to be beaten all at once, by the choice of arguments.
    """
    first = facet if facet is not Facet.ARGUMENTS else None
    lacks = [_lacking(inner, rival, first if n == 0 else None) for n, rival in enumerate(rivals)]
    if first and lacks[0] is None:
        return None
    if facet is Facet.ARGUMENTS:
        lacks[0] = None
    left = [rival for rival, lack in zip(rivals, lacks, strict=True) if lack is None]
    arguments = _arguments_beating(inner, left)
    if arguments is None:
        return None
    action = Action(capability=capability, arguments=arguments)
    for number, (rival, lack) in enumerate(zip(rivals, lacks, strict=True)):
        if lack and (number == 0 or rule_permits(rival, action)):
            field, value = lack
            listed = field is not Facet.AMOUNT
            action = action.but(**{field: (*getattr(action, field), value) if listed else value})
    return action


def _lacking(inner: Rule, outer: Rule, only: Facet | None) -> tuple[Facet, Any] | None:
    """Something that an action under `inner` may name, and one under `outer` may not."""
    for facet, patterns in outer.touching.items():
        if only not in (None, facet):
            continue
        own = inner.touching[facet]
        beyond = (pattern for pattern in own.patterns if not patterns.covers(pattern))
        values = (value for pattern in beyond for value in patterns.instances(pattern))
        for value in islice(values, _SEARCH_STEPS):
            if own.matches(value) and not patterns.matches(value):
                return facet, value
    amount = inner.max_amount
    if only in (None, Facet.AMOUNT) and amount and not amount.fits(outer.max_amount):
        return Facet.AMOUNT, amount
    return None


def _arguments_beating(inner: Rule, rivals: list[Rule]) -> dict[str, Any] | None:
    # Leaving out an argument that `inner` leaves free beats every rival with a condition on it.
    rivals = [rival for rival in rivals if rival.arguments.keys() <= inner.arguments.keys()]
    samples = {
        name: list(condition.samples(r.arguments[name] for r in rivals if name in r.arguments))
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
                unbeaten = [rival for rival in left if _admits(rival, name, value)]
                if (found := search(chosen | {name: value}, unbeaten)) is not None:
                    return found
        return None

    return search({}, rivals)


def _admits(rule: Rule, name: str, value: object) -> bool:
    return name not in rule.arguments or rule.arguments[name].admits(value)
