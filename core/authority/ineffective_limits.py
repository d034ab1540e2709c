"""Rejecting limits that an approver would see, but that would have no effect.

Only a new authority is checked for these. One that is already signed must stay readable.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from ..base.model import InvalidField, Location
from ..base.text import quoted
from .names import AnySpelling, Names, plain_spelling

ALREADY_SIGNED = "already signed"
"""The validation context for a draft that comes from a stored template."""

_SEPARATORS = re.compile(r"[;|&]")
_QUOTES = "\"'`()[]{}<>\u2018\u2019\u201c\u201d"
_MIXED_SCRIPTS = re.compile(r"[a-z][\u0370-\u052f]|[\u0370-\u052f][a-z]|[\uff01-\uff5e]")
_OTHER_DOTS = re.compile(r"[:/\\_-]+")
# As in "calls, 5 emails", "5 emails" and "calls=40".
_NOT_ONE_COUNTER = re.compile(r"[,;=]|: |(?:^|[\s:])[0-9]+(?:\s|$)")
_MEANS_CALLS = {"call", "maxcalls"}
_CALLS_IN_A_TIME = re.compile(r"(?:max)?calls(?:per|an?|/)(?:sec|min|hour|day|week|month)")
_PATH_OR_ADDRESS = re.compile(r"^[/\\~]|^[A-Za-z]:[/\\]|://|.@")


def require_denies_of_capabilities(
    denies: tuple[str, ...], allowed: tuple[str, ...], data: tuple[str, ...]
) -> None:
    named = AnySpelling(tuple(each for each in allowed if each != "*"))
    classes = AnySpelling(tuple(each for each in data if each != "*"))
    denied = AnySpelling(denies)
    for deny in denies:
        own = AnySpelling((deny,))
        if named.overlaps(own) or deny == "*":
            continue
        if _PATH_OR_ADDRESS.search(deny) or classes.overlaps(own):
            advice = (
                "would deny nothing, since deny takes only capabilities;"
                " in the rule, list just the resources, data or recipients that are allowed"
            )
        elif "*" in allowed and deny.isalnum() and not denied.matches(f"{deny}.*"):
            advice = (
                "denies only a capability of just that name;"
                f" write a whole name such as repo.delete, or list {deny}.* too"
            )
        else:
            continue
        raise InvalidField(("deny",), f"{quoted(deny)} {advice}")


def require_no_negation(patterns: Iterable[str], where: Location) -> None:
    for pattern in patterns:
        if pattern.startswith("!"):
            advice = "would exclude nothing; list only what is allowed, or deny a capability"
            raise InvalidField(where, f"{quoted(pattern)} {advice}")


def require_effective_denies(denies: Iterable[str], allowed: Iterable[str]) -> None:
    wildcards = Names(tuple(each for each in allowed if each.endswith("*")))
    prefixes = [each.removesuffix(".*") for each in wildcards.patterns if each != "*"]
    for deny in denies:
        if _SEPARATORS.search(deny):
            advice = "is not one name; write several as a list: [a, b]"
        elif set(deny) & set(_QUOTES):
            advice = "holds quotes or brackets, so it would deny nothing; remove them"
        elif _MIXED_SCRIPTS.search(deny.lower()):
            advice = "holds a look-alike of a plain letter, so it would deny nothing; type it again"
        elif not AnySpelling(wildcards.patterns).overlaps(AnySpelling((deny,))) and (
            meant := _likely_meaning(deny, prefixes)
        ):
            advice = f"denies nothing that is allowed; did you mean {meant}? If not, remove it"
        else:
            continue
        raise InvalidField(("deny",), f"{quoted(deny)} {advice}")


def require_plain_counters(counters: Iterable[str]) -> None:
    for counter in counters:
        if _NOT_ONE_COUNTER.search(counter):
            advice = "is not one counter's name; give each its own total: {calls: 40, emails: 5}"
        elif plain_spelling(counter) in _MEANS_CALLS:
            advice = "is not counted by the guard; did you mean calls?"
        elif _CALLS_IN_A_TIME.match(plain_spelling(counter)):
            advice = "is not counted by the guard; give a total as calls, or a rate in the policy"
        else:
            continue
        raise InvalidField(("budget", counter), f"{quoted(counter)} {advice}")


def _likely_meaning(deny: str, prefixes: list[str]) -> str | None:
    """Guess which name under an allowed `prefix.*` the `deny` was meant to be."""
    for prefix in prefixes:
        steps = prefix.count(".") + 1
        for spelling in (deny, _OTHER_DOTS.sub(".", deny, count=steps)):
            segments = spelling.split(".")
            head, rest = ".".join(segments[:steps]).lower(), ".".join(segments[steps:])
            swapped = sorted(head) == sorted(prefix.lower())
            if swapped or (steps == 1 and get_close_matches(head, [prefix.lower()], cutoff=0.85)):
                return f"{prefix}.{rest or '*'}"
    return f"{prefixes[0]}.{deny}" if prefixes and "." not in deny else None
