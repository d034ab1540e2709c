"""Timers and loop limits. When one runs out, the work is offered again or escalated."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from ..base.ids import is_handoff
from ..base.model import Frozen
from ..base.times import Instant, format_duration
from ..protocol.events import EventPayload, Reminded, moved
from ..protocol.packet import Packet
from ..terms.chains import LinkState
from .handoff import Handoff
from .lifecycle import TRANSITIONS, State


class TimerPurpose(StrEnum):
    """What a timer is for. The first three are deadlines."""

    COMPLETION = "completion"
    VERIFICATION = "verification"
    RESOLUTION = "resolution"
    REMINDER = "reminder"
    LEASE = "lease"
    BACKOFF = "backoff"
    ESCALATION = "escalation"
    IDLE = "idle"


_DEADLINES = {State.COMPLETED: TimerPurpose.VERIFICATION, State.ESCALATED: TimerPurpose.RESOLUTION}
_STEPS = {State.LAPSED: TimerPurpose.BACKOFF, State.PAUSED: TimerPurpose.IDLE}


class Timer(Frozen):
    purpose: TimerPurpose
    at: Instant


def step_end(handoff: Handoff, heartbeat: datetime | None) -> datetime | None:
    """Return when the step times out. A heartbeat from an earlier claim is too old to extend it."""
    if handoff.step_due and heartbeat and handoff.is_leased:
        return max(handoff.step_due, heartbeat + handoff.packet.bounds.lease)
    return handoff.step_due


def next_timer(handoff: Handoff, heartbeat: datetime | None) -> Timer | None:
    """Return the earliest of the deadline, the current step's timeout and the next reminder."""
    step = _STEPS.get(handoff.state, TimerPurpose.ESCALATION)
    times = {
        _DEADLINES.get(handoff.state, TimerPurpose.COMPLETION): handoff.due,
        TimerPurpose.REMINDER: handoff.remind_at,
        TimerPurpose.LEASE if handoff.is_leased else step: step_end(handoff, heartbeat),
    }
    timers = (Timer(purpose=purpose, at=at) for purpose, at in times.items() if at)
    return min(timers, key=lambda timer: timer.at, default=None)


def on_deadline(handoff: Handoff) -> tuple[EventPayload, ...]:
    """Expire the handoff, or escalate it if its packet names an arbiter for unfinished work."""
    if handoff.for_user:  # a user who leaves is no dispute
        return (moved(State.EXPIRED, "its deadline passed while it waited for the user"),)
    if handoff.packet.arbiter and handoff.state in TRANSITIONS["escalate"].sources:
        return _escalated("it was not complete by its deadline")
    return (moved(State.EXPIRED),)


def on_timeout(
    handoff: Handoff, heartbeat: datetime | None, now: datetime
) -> tuple[EventPayload, ...]:
    """Return what the timers cause before the handoff's deadline."""
    end, bounds, receiver = step_end(handoff, heartbeat), handoff.packet.bounds, handoff.receiver
    if end is None or now < end:
        is_due = handoff.remind_at and now >= handoff.remind_at
        return (Reminded(type="reminded"),) if is_due else ()
    if handoff.state is State.LAPSED:
        return (moved(State.OFFERED),)
    if handoff.for_user:
        idle = f"the conversation was idle for {format_duration(bounds.idle)}"
        return (moved(State.EXPIRED, idle),)
    if handoff.state is State.CREATED:
        return _escalated("nobody approved it in time")
    if not handoff.is_leased:
        return _escalated(f"{receiver} did not accept it in time")
    silence = f"{receiver} was silent for {format_duration(bounds.lease)}"
    lapsed, attempts = moved(State.LAPSED, silence), handoff.rounds.lapses + 1
    if attempts > bounds.retries:
        return lapsed, *_escalated(f"{silence}, in each of {attempts} attempts")
    return (lapsed,)


def escalate_if_interrupted(handoff: Handoff) -> tuple[EventPayload, ...]:
    """Escalate after a cancellation in Temporal. That is unsigned, so it cannot end a handoff."""
    if handoff.state not in TRANSITIONS["escalate"].sources:
        return ()
    return _escalated("an operator cancelled its workflow in Temporal")


def escalate_if_sent_back_too_often(handoff: Handoff, rejected: bool) -> tuple[EventPayload, ...]:
    rounds, bounds = handoff.rounds, handoff.packet.bounds
    if rejected and rounds.bounces >= bounds.bounces:
        return _escalated(f"it was rejected more often than its limit of {bounds.bounces}")
    if rounds.revisions >= bounds.revisions:
        return _escalated(f"it was sent back after its limit of {bounds.revisions} revisions")
    return ()


def escalate_if_reworked_too_often(handoff: Handoff) -> tuple[EventPayload, ...]:
    limit = handoff.packet.bounds.reworks
    if handoff.rounds.reworks < limit:
        return ()
    return _escalated(f"its result was sent back more often than its limit of {limit}")


def cycle_reason(packet: Packet, receiver: str, above: Sequence[LinkState]) -> str | None:
    """Return why handing the work to `receiver` would exceed the cycle limit, or None."""
    senders = [link.giver for link in above if is_handoff(link.id)]
    if senders.count(receiver) <= packet.bounds.cycles:
        return None
    route = " > ".join((*senders, packet.sender, receiver))
    return f"the work goes back more often than its limit of {packet.bounds.cycles}: {route}"


def escalate_if_cycling(packet: Packet, above: Sequence[LinkState]) -> tuple[EventPayload, ...]:
    why = cycle_reason(packet, packet.receiver, above)
    return _escalated(why) if why else ()


def _escalated(why: str) -> tuple[EventPayload, ...]:
    return (moved(State.ESCALATED, why),)
