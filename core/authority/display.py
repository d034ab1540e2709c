"""Authorities for display: one in words, or several side by side to show how the last narrows."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from ..base.times import format_time
from .check import check
from .compare import compare
from .model import Action, Authority, Facet, Rule, Violation, loose_arguments

Relation = Literal["narrowed", "equal", "exceeded"]

_EXAMPLES = 4


class Entry(NamedTuple):
    text: str
    scope: str = ""
    """The capabilities that the entry applies to. Empty means all."""
    counter: str = ""


class Row(NamedTuple):
    facet: Facet
    sides: tuple[list[Entry], ...]
    relation: Relation
    """How the last side compares with the one before it."""


def side_by_side(*authorities: Authority) -> list[Row]:
    """Return a row for each facet that at least one of the authorities uses."""
    parent, child = authorities[-2:]
    exceeded = {each.facet for each in compare(parent, child)}
    narrowed = {each.facet for each in _narrowings(parent, child)}
    narrowed |= {Facet.DEPTH} | set(_dropped(parent, child))
    exceeded |= set(_dropped(child, parent)) if exceeded else set()

    def relation(facet: Facet) -> Relation:
        return "exceeded" if facet in exceeded else "narrowed" if facet in narrowed else "equal"

    rows = (
        Row(facet, tuple(_entries(each, facet) for each in authorities), relation(facet))
        for facet in Facet
    )
    return [row for row in rows if any(row.sides)]


def refused_examples(
    parent: Authority, child: Authority, now: datetime
) -> list[tuple[Action, Violation]]:
    """Return a few actions that only the parent permits, each with the child's violation."""
    gaps = _narrowings(parent, child)
    examples = {each.example.text(): each.example for each in gaps if each.example}
    refused = ((action, check(child, action, now)) for action in examples.values())
    return [(action, why[0]) for action, why in refused if why][:_EXAMPLES]


def _narrowings(parent: Authority, child: Authority) -> tuple[Violation, ...]:
    """Find where the child is narrower, by comparing in reverse with a depth that allows it."""
    return compare(child.replace(depth=parent.depth + 1), parent)


def _dropped(wider: Authority, narrower: Authority) -> Iterator[Facet]:
    """Yield the facets where no rule of `narrower` covers one of `wider`, for any capability."""
    for rule in wider.allow:
        for facet, own in rule.facet_patterns.items():
            covering = [other.facet_patterns[facet] for other in narrower.allow]
            if not all(any(it.covers(pattern) for it in covering) for pattern in own.patterns):
                yield facet
        amount = rule.max_amount
        if amount and not any(amount.fits(other.max_amount) for other in narrower.allow):
            yield Facet.AMOUNT
        overlapping = [other for other in narrower.allow if _overlap(rule, other)]
        as_free = [other for other in overlapping if not any(loose_arguments(rule, other))]
        tighter = (it for it in overlapping if not any(_overlap(it, other) for other in as_free))
        if next(tighter, None) or (rule.arguments and not overlapping):
            yield Facet.ARGUMENTS


def _overlap(rule: Rule, other: Rule) -> bool:
    return rule.capability_patterns.overlaps(other.capability_patterns)


def _entries(authority: Authority, facet: Facet) -> list[Entry]:
    match facet:
        case Facet.BUDGET:
            money = [Entry(str(authority.money))] if authority.money else []
            counters = authority.counters.items()
            return money + [Entry(f"{count} {name}", counter=name) for name, count in counters]
        case Facet.EXPIRES:
            return [Entry(format_time(authority.expires))]
        case Facet.DEPTH:
            return [Entry(str(authority.depth))]
        case Facet.CAPABILITIES:
            allowed = dict.fromkeys(it for rule in authority.allow for it in rule.capabilities)
            return [*map(Entry, allowed), *(Entry(f"never {each}") for each in authority.deny)]
    return [
        Entry(text, ", ".join(rule.capabilities) if len(authority.allow) > 1 else "")
        for rule in authority.allow
        for text in _of_rule(rule, facet)
    ]


def _of_rule(rule: Rule, facet: Facet) -> list[str]:
    if facet is Facet.ARGUMENTS:
        return [f"{name} {condition}" for name, condition in rule.arguments.items()]
    if facet is Facet.AMOUNT:
        return [str(rule.max_amount)] if rule.max_amount else []
    return list(rule.facet_patterns[facet].patterns)


def facets(authority: Authority) -> dict[str, list[str]]:
    counters = [f"{count} {name}" for name, count in authority.counters.items()]
    return {
        "allow": [line for rule in authority.allow for line in _in_words(rule)] or ["nothing"],
        "deny": list(authority.deny),
        "budget": [str(authority.money or "no money"), *counters],
        "expires": [format_time(authority.expires)],
        "depth": [str(authority.depth)],
    }


def _in_words(rule: Rule) -> list[str]:
    limits = [
        *(f"on {resource}" for resource in rule.resources),
        *(f"data {data}" for data in rule.data),
        *(f"to {recipient}" for recipient in rule.recipients),
        *(f"with {name} {condition}" for name, condition in rule.arguments.items()),
        *([f"up to {rule.max_amount} each"] if rule.max_amount else []),
    ]
    return [", ".join(rule.capabilities) or "nothing", *(f"  {limit}" for limit in limits)]
