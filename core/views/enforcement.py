"""Notes on the packet terms that read like limits but are not enforced, or not always.

Wherever a person is shown such a term, they are shown its note too.
"""

import re

from ..authority import Authority, Rule
from ..authority.commands import is_command
from ..authority.names import Names
from ..base.times import format_duration
from ..protocol.packet import Packet
from ..terms.budgets import CALLS, MONEY
from ..terms.metering import counts_tokens

_WEB_URL = re.compile("https?://")
_GUARDED_TOOLS_ONLY = "These limits bind the tools that run behind a guard or the gateway."
_NOT_ENFORCED = "These limits are NOT ENFORCED, since the run is only observed."
_COMMANDS = (
    " A permitted command can do whatever its program does, also to files that are not listed."
)
_REDIRECTS = " A URL is checked as it is asked for, and not where it redirects."
_NO_AMOUNT = "No action can spend its money, since no rule has an amount per action (max_amount)."
_WHOLE_TREE = "everything below that path, so a rule on any file there applies"
_COUNTER = "binds only tools whose bindings count it"
_TOKENS = (
    "binds model requests made through a framework adapter or reported with meter,"
    " and tools whose bindings count it"
)
_INSTRUCTION = "not enforced: the receiver is asked to follow this"
_UNCHECKED = "not checked: stated by the sender"


def authority_note(packet: Packet) -> str:
    if packet.is_observed:
        return _NOT_ENFORCED
    rules = packet.authority.allow
    return (
        _GUARDED_TOOLS_ONLY
        + _COMMANDS * any(map(_permits_commands, rules))
        + _REDIRECTS * any(_WEB_URL.match(it) for rule in rules for it in rule.resources)
        + f" {_money_note(packet.authority)}".rstrip()
    )


def spendable(packet: Packet) -> str:
    """Say how much the receiver can spend. An observed run is not held to its budget."""
    return "Any amount" if packet.is_observed else str(packet.authority.money or "No money")


def _money_note(authority: Authority) -> str:
    """Warn of a budget that looks spendable and is not. Empty for any other authority."""
    is_unusable = authority.money and not any(rule.max_amount for rule in authority.allow)
    return _NO_AMOUNT if is_unusable else ""


def _permits_commands(rule: Rule) -> bool:
    is_shell = rule.capability_patterns.overlaps(Names(("shell.*",)))
    return is_shell and any(is_command(it) or it == "**" for it in rule.resources)


def resource_note(resource: str) -> str:
    """Say what `**` means in an action's resource. Empty for any other resource."""
    if is_command(resource):
        return "too long to sign in full; read the arguments" * resource.endswith(" **")
    return _WHOLE_TREE * ("**" in resource.split("/"))


def counter_note(counter: str) -> str:
    """Return a counter's note. Guards count money and calls; other counters need a binding."""
    if counts_tokens(counter):
        return _TOKENS
    return "" if counter in (MONEY, CALLS) else _COUNTER


def conversation_note(packet: Packet) -> str:
    """Say what `until` lets the receiver see, and for how long. Empty without that term."""
    if not packet.until:
        return ""
    return (
        "The receiver also gets the user's later messages, after the filter for secrets and"
        " reasoning, until it hands back. The handoff expires if the user is silent for"
        f" {format_duration(packet.bounds.idle)}."
    )


def term_notes(packet: Packet) -> dict[str, str]:
    """Return a note for each such term that the packet has, by key."""
    judged = "the verifier judges the result"
    notes = {
        "constraints": _INSTRUCTION,
        "return_when": _INSTRUCTION,
        "escalate_when": _INSTRUCTION,
        "criteria": f"only an answer to each is enforced: {judged}"
        if packet.evidence.criteria_answered
        else f"not enforced: {judged}",
        "facts": _UNCHECKED,
        "artifacts": _UNCHECKED,
    }
    if '"format":"' in (packet.output_schema or ""):
        notes["output_schema"] = 'enforced, except for the keyword "format"'
    return {key: note for key, note in notes.items() if getattr(packet, key)}
