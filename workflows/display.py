"""What an SRE sees of a handoff in the Temporal UI. Summaries and details are Markdown."""

from collections import deque

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from ..activities.results import Result, Snapshot
from ..core.base.text import quoted
from ..core.base.times import format_time
from ..core.protocol.packet import Packet
from ..core.state.timeouts import Timer, TimerPurpose

TENANT = SearchAttributeKey.for_keyword("HandoffTenant")
WORK = SearchAttributeKey.for_keyword("HandoffWork")
STATE = SearchAttributeKey.for_keyword("HandoffState")
OWNER = SearchAttributeKey.for_keyword("HandoffOwner")
SEARCH_ATTRIBUTES = (TENANT, WORK, STATE, OWNER)

_SUMMARY_BYTES = 200
_OUTCOMES_SHOWN = 20
_TIMERS = {
    TimerPurpose.COMPLETION: "deadline to complete",
    TimerPurpose.VERIFICATION: "deadline to verify",
    TimerPurpose.RESOLUTION: "deadline to resolve",
    TimerPurpose.REMINDER: "reminds its approvers",
    TimerPurpose.LEASE: "the lease of {receiver}",
    TimerPurpose.BACKOFF: "offers it again",
    TimerPurpose.ESCALATION: "escalates unless it moves on",
    TimerPurpose.IDLE: "expires unless the user writes",
}


def summary(packet: Packet) -> str:
    parties = f"{packet.sender} → {packet.receiver}: "
    return parties + _code(packet.goal, _SUMMARY_BYTES - len(f"{parties}``…".encode()))


class Details:
    """A workflow's current details, which take no space in its history."""

    def __init__(self) -> None:
        self._outcomes: deque[str] = deque(maxlen=_OUTCOMES_SHOWN)
        self.unreadable = 0

    def note(self, result: Result) -> None:
        if result.outcome:
            self._outcomes.append(f"- `{result.outcome}`")

    def show(self, handoff: Snapshot | None, retrying: str | None = None) -> None:
        lines = [f"**Retrying** `{retrying}`. Its pending activity says why."] if retrying else []
        lines += _state(handoff) if handoff else []
        if self._outcomes:
            lines += ["Outcomes in this run, oldest first:", "\n".join(self._outcomes)]
        if self.unreadable:
            lines.append(f"Signals ignored, as they could not be read: {self.unreadable}")
        workflow.set_current_details("\n\n".join(lines))


def update_search_attributes(handoff: Snapshot) -> None:
    values = (handoff.tenant, handoff.work, handoff.state.value, handoff.owner)
    shown = workflow.info().typed_search_attributes
    pairs = zip(SEARCH_ATTRIBUTES, values, strict=True)
    if changed := [key.value_set(value) for key, value in pairs if shown.get(key) != value]:
        workflow.upsert_search_attributes(changed)


def timer_summary(timer: Timer, handoff: Snapshot) -> str:
    return _TIMERS[timer.purpose].format(receiver=handoff.receiver)


def _state(handoff: Snapshot) -> list[str]:
    lines = [f"**{handoff.state}**, version {handoff.version}, owned by {handoff.owner}"]
    if handoff.due:
        lines.append(f"Waiting for {handoff.wait}, until {format_time(handoff.due)}")
    parties = f"{handoff.sender} → {handoff.receiver}, for {handoff.principal}"
    return [
        *lines,
        f"{parties}: {_code(handoff.goal, 500)}",
        f"Last: {_code(handoff.last, 500, quote=False)}",
        f"Packet `{handoff.digest}`",
    ]


def _code(text: str, size: int, *, quote: bool = True) -> str:
    """Quote text as a code span, where nothing is markup. Only a backtick could end the span."""
    line = (quoted(text, size) if quote else text).replace("`", "'")
    cut = line.encode()[:size].decode(errors="ignore")
    return f"`{cut}{'' if cut == line else '…'}`"
