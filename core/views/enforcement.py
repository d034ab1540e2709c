"""Which of a packet's terms read like limits but are not enforced, or not always.

Wherever a person is shown such a term, they are shown its note too.
"""

from ..protocol.packet import Packet
from ..terms.budgets import CALLS, MONEY

GUARDED_TOOLS_ONLY = "These limits bind the tools that run behind a guard or the gateway."

_COUNTER = "binds only tools whose bindings count it"
_INSTRUCTION = "not enforced: the receiver is asked to follow this"
_SENDERS_WORD = "not checked: this is the sender's word"


def counter_note(counter: str) -> str:
    """Every guard counts money and calls. Any other counter stays at zero unless a tool adds."""
    return "" if counter in (MONEY, CALLS) else _COUNTER


def term_notes(packet: Packet) -> dict[str, str]:
    """By the packet's key, for those that it has."""
    judged = "the verifier judges the result"
    notes = {
        "constraints": _INSTRUCTION,
        "return_when": _INSTRUCTION,
        "escalate_when": _INSTRUCTION,
        "criteria": f"only an answer to each is enforced: {judged}"
        if packet.evidence.criteria_answered
        else f"not enforced: {judged}",
        "facts": _SENDERS_WORD,
        "artifacts": _SENDERS_WORD,
    }
    if '"format":"' in (packet.output_schema or ""):
        notes["output_schema"] = 'enforced, except for the keyword "format"'
    return {key: note for key, note in notes.items() if getattr(packet, key)}
