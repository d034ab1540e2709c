"""What an SRE sees of a handoff in the Temporal UI. Summaries and details are Markdown."""

from datetime import datetime

from temporalio.common import SearchAttributeKey, SearchAttributeUpdate

from ..core.decide import Decision
from ..core.events import Event
from ..core.handoff import Handoff
from ..core.lifecycle import State
from ..core.packet import Packet
from ..core.text import quoted
from ..core.times import spoken
from ..core.waits import at_its_deadline

TENANT = SearchAttributeKey.for_keyword("HandoffTenant")
WORK = SearchAttributeKey.for_keyword("HandoffWork")
STATE = SearchAttributeKey.for_keyword("HandoffState")
OWNER = SearchAttributeKey.for_keyword("HandoffOwner")
SEARCH_ATTRIBUTES = (TENANT, WORK, STATE, OWNER)

_SUMMARY_BYTES = 200


def summary(packet: Packet) -> str:
    parties = f"{packet.sender} → {packet.receiver}: "
    return parties + _code(packet.goal, _SUMMARY_BYTES - len(f"{parties}``…".encode()))


def details(handoff: Handoff, ignored: int) -> str:
    packet = handoff.packet
    lines = [f"**{handoff.state}**, version {handoff.version}, owned by {handoff.owner}"]
    if handoff.due:
        lines.append(f"Waiting for {handoff.wait}, until {spoken(handoff.due)}")
    lines += [
        f"{packet.sender} → {packet.receiver}, for {handoff.principal}: {_code(packet.goal, 500)}",
        f"Last: {_code(str(handoff.last), 500, quote=False)}",
        f"Packet `{handoff.digest}`, under `{packet.parent.id}`",
    ]
    if ignored:
        lines.append(f"Signals ignored in this run, as not well-formed commands: {ignored}")
    return "\n\n".join(lines)


def attributes(handoff: Handoff) -> list[SearchAttributeUpdate[str]]:
    values = (handoff.tenant, handoff.packet.work, handoff.state.value, handoff.owner)
    return [key.value_set(value) for key, value in zip(SEARCH_ATTRIBUTES, values, strict=True)]


def timer_summary(handoff: Handoff, wake: datetime | None) -> str:
    receiver = handoff.receiver
    if wake == handoff.due:
        unless = {State.COMPLETED: "verified", State.ESCALATED: f"resolved by {handoff.owner}"}
        ends = "expires" if at_its_deadline(handoff)[0].type == "expired" else "escalates"
        return f"{ends} unless {unless.get(handoff.state, f'completed by {receiver}')}"
    if wake == handoff.remind_at:
        return "reminds its approvers"
    if handoff.is_leased:
        return f"the lease of {receiver}"
    return "offers it again" if handoff.state is State.LAPSED else "escalates unless it moves on"


def lapse_summary(handoff: Handoff, events: tuple[Event, ...]) -> str:
    return f"{', '.join(event.fact.type for event in events)}, waiting for {handoff.wait}"[:150]


def commit_summary(verbs: str, decisions: tuple[Decision, ...]) -> str:
    """Such as "approve by ana: offered" or "claim by eve: refused, wrong_receiver"."""
    outcomes = [decision.outcome for decision in decisions]
    if refusal := next((each.refusal for each in outcomes if each.refusal), None):
        result = f"refused, {refusal.code}"
    else:
        result = "repeat" if outcomes[-1].repeat else str(outcomes[-1].state)
    signer = decisions[0].submission.command.signer
    verbs += f" ({len(outcomes)})" if len(outcomes) > verbs.count("+") + 1 else ""
    return f"{verbs} {'by' if decisions[0].authentic else 'claiming to be'} {signer}: {result}"


def _code(text: str, size: int, *, quote: bool = True) -> str:
    """In a code span nothing is a link, an image or markup. Only a backtick could end it."""
    line = (quoted(text, size) if quote else text).replace("`", "'")
    cut = line.encode()[:size].decode(errors="ignore")
    return f"`{cut}{'' if cut == line else '…'}`"
