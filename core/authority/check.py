"""Whether an authority permits an action."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from ..base import versions
from ..base.text import quoted, visible
from ..base.times import spoken
from .model import Action, Authority, Facet, Rule, Scope, Violation
from .resources import ambiguity, hidden_target
from .version_1 import with_exact_denies, without_queries

_SHOWN = 5


def check(
    authority: Authority, action: Action, now: datetime, rules: int = versions.CURRENT
) -> tuple[Violation, ...]:
    """Why `action` is not permitted, by the rule that comes closest; empty if it is."""
    if now >= authority.expires:
        return (_no(Facet.EXPIRES, f"the authority expired at {spoken(authority.expires)}"),)
    if rules < versions.RESTRICTIONS_MATCH_ANY_SPELLING:
        authority = with_exact_denies(authority)
    if rules < versions.DRIVE_PATHS:
        action = without_queries(action)
    else:
        for resource in action.resources:
            if flaw := hidden_target(resource):
                return (_no(Facet.RESOURCES, f"{quoted(resource, 200)} {flaw}"),)
    if permits(authority, action):
        return ()
    if authority.denied.matches(action.capability):
        return (_no(Facet.CAPABILITIES, f"{action.capability} is denied"),)
    candidates = rules_for(authority, action.capability)
    if not candidates:
        allowed = some(each for rule in authority.allow for each in rule.capabilities)
        return (_no(Facet.CAPABILITIES, f"{action.capability} is not allowed; {allowed} is"),)
    return min((tuple(_objections(rule, action)) for rule in candidates), key=len)


def permits(scope: Scope, action: Action) -> bool:
    """The verdict alone, leaving time aside."""
    return any(rule_permits(rule, action) for rule in rules_for(scope, action.capability))


def rules_for(scope: Scope, capability: str) -> list[Rule]:
    if scope.denied.matches(capability):
        return []
    return [rule for rule in scope.allow if rule.doing.matches(capability)]


def rule_permits(rule: Rule, action: Action) -> bool:
    """Whether one rule covers the whole of the action, apart from its capability."""
    return next(_objections(rule, action), None) is None


def some(patterns: Iterable[str]) -> str:
    """A few of `patterns`, to finish a sentence such as "triage holds ..."."""
    unique = [visible(pattern) for pattern in dict.fromkeys(patterns)]
    more = f" and {len(unique) - _SHOWN} more" if len(unique) > _SHOWN else ""
    return f"only {', '.join(unique[:_SHOWN])}{more}" if unique else "none"


def _objections(rule: Rule, action: Action) -> Iterator[Violation]:
    for facet, patterns in rule.touching.items():
        for value in getattr(action, facet):
            if not patterns.matches(value):
                flaw = ambiguity(value) if facet is Facet.RESOURCES else None
                why = flaw or f"is not covered; the rule lists {some(patterns.patterns)}"
                yield _no(facet, f"{quoted(value, 200)} {why}")
                break
    for argument, condition in rule.arguments.items():
        if argument not in action.arguments:
            yield _no(Facet.ARGUMENTS, f"{argument} is missing; it must be {condition}")
        elif not condition.admits(value := action.arguments[argument]):
            shown = json.dumps(value)[:80]
            yield _no(Facet.ARGUMENTS, f"{argument} is {shown}; it must be {condition}")
    if action.amount and not action.amount.fits(rule.max_amount):
        limit = f"at most {rule.max_amount}" if rule.max_amount else "no money"
        yield _no(Facet.AMOUNT, f"{action.amount} asked; the rule allows {limit}")


def _no(facet: Facet, message: str) -> Violation:
    return Violation(facet=facet, message=visible(message))
