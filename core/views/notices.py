"""What people are told, and who is. A notice holds no context, no result and no reason."""

from collections.abc import Mapping
from datetime import datetime

from ..base.model import Frozen, Name
from ..base.text import quoted
from ..base.times import Instant
from ..identity.destinations import Occasion
from ..identity.members import Kind, Member
from ..policy import needed
from ..protocol.events import Event
from ..state.action import ActionRecord, ActionState
from ..state.handoff import Handoff
from ..state.lifecycle import State
from .inbox import waits_for

_ASKING = ("created", "revised", "judged", "requested")
_QUOTED = 200  # characters


class Notice(Frozen):
    type: str
    at: Instant
    headline: str
    """Our own words, with names."""
    link: str
    subject: str | None = None
    state: str | None = None
    about: str | None = None
    """An agent's words: the goal, or an action's capability. In quotes, and on one line."""
    people: tuple[Name, ...] = ()
    """Those who can act on it."""
    due: Instant | None = None


def occasion_of(event: Event, matter: Handoff | ActionRecord) -> Occasion | None:
    """None also once it has moved on, since nobody could act on that notice."""
    if event.version != matter.tip.version:
        return None
    if matter.state in (State.CREATED, ActionState.WAITING):
        kind = event.fact.type
        return "approval" if kind in _ASKING else "reminder" if kind == "reminded" else None
    if isinstance(matter, ActionRecord):
        return None
    return (
        "ending" if matter.is_final else "escalation" if matter.state is State.ESCALATED else None
    )


def people_for(
    occasion: Occasion, matter: Handoff | ActionRecord, roster: Mapping[str, Member], now: datetime
) -> list[Member]:
    people = [it for _, it in sorted(roster.items()) if it.kind is Kind.PERSON and not it.revoked]
    if isinstance(matter, ActionRecord) or occasion in ("approval", "reminder"):
        return [each for each in people if waits_for(each, matter, now)]
    named = [matter.owner] if occasion == "escalation" else matter.cast.values()
    return [each for each in people if each.name in named]


def notice_of(
    occasion: Occasion,
    event: Event,
    matter: Handoff | ActionRecord,
    people: list[Member],
    origin: str,
) -> Notice:
    if isinstance(matter, ActionRecord):
        kind, about, what = "action", matter.terms.capability, f"An action by {matter.holder}"
    else:
        packet = matter.packet
        kind, about = "handoff", packet.goal
        what = f"A handoff from {packet.sender} to {matter.receiver}"
    if isinstance(matter, Handoff) and occasion == "escalation":
        type_, how = "escalated", f"is escalated to {matter.owner}"
    elif occasion == "ending":
        type_, how = "ended", f"has ended as {matter.state}"
    else:
        type_ = "reminder" if occasion == "reminder" else "approval_needed"
        who = needed(matter.needed) if matter.needed else "an approver"
        how = "still " * (occasion == "reminder") + f"needs {who}"
    return Notice(
        type=f"{kind}.{type_}",
        at=event.at,
        headline=f"{what} {how}",
        link=f"{origin}/{kind}s/{matter.id}" + "/request" * (matter.state is State.CREATED),
        subject=matter.id,
        state=matter.state.value,
        about=quoted(about, _QUOTED),
        people=tuple(each.name for each in people),
        due=matter.next_by if isinstance(matter, Handoff) else matter.due,
    )


def greeting(event: Event, name: str, origin: str) -> Notice:
    """So that an admin learns at once whether a destination works."""
    headline = f"{event.actor} has set this up to get notices of handoffs, as {name}"
    return Notice(type="destination.set", at=event.at, headline=headline, link=f"{origin}/")
