"""Describing an authority in words."""

from ..base.times import format_time
from .model import Authority, Rule


def facets(authority: Authority) -> dict[str, list[str]]:
    counters = [f"{count} {name}" for name, count in authority.counters.items()]
    return {
        "allow": [line for rule in authority.allow for line in _rule(rule)] or ["nothing"],
        "deny": list(authority.deny),
        "budget": [str(authority.money or "no money"), *counters],
        "expires": [format_time(authority.expires)],
        "depth": [str(authority.depth)],
    }


def _rule(rule: Rule) -> list[str]:
    limits = [
        *(f"on {resource}" for resource in rule.resources),
        *(f"data {data}" for data in rule.data),
        *(f"to {recipient}" for recipient in rule.recipients),
        *(f"with {name} {condition}" for name, condition in rule.arguments.items()),
        *([f"up to {rule.max_amount} each"] if rule.max_amount else []),
    ]
    return [", ".join(rule.capabilities) or "nothing", *(f"  {limit}" for limit in limits)]
