"""Rules for pausing a handoff, and for relaying the user's later messages to its receiver."""

from ..authority.refusals import Code, refuse
from ..base import limits
from ..protocol.commands import Pause, Relay
from ..protocol.events import Paused, Relayed
from ..state.handoff import Handoff


def decide_pause(handoff: Handoff, command: Pause) -> Paused:
    if command.for_user:
        _require_conversation(handoff, "wait for the user")
    _require_below_limit(handoff.pauses, "pauses")
    return Paused(type="paused", for_user=command.for_user)


def decide_relay(handoff: Handoff, command: Relay) -> Relayed:
    _require_conversation(handoff, "get the user's later messages")
    _require_below_limit(len(handoff.messages), "messages")
    return Relayed(type="relayed", message=command.message)


def _require_conversation(handoff: Handoff, attempt: str) -> None:
    if not handoff.packet.until:
        raise refuse(
            Code.NOT_ALLOWED,
            f"{handoff.id} was not approved as a conversation, so it cannot {attempt}",
            "Create a transfer with `until: handed_back`.",
        )


def _require_below_limit(count: int, what: str) -> None:
    if count >= limits.TURNS:
        detail = f"the handoff has reached the limit of {limits.TURNS:,} {what}"
        raise refuse(Code.NOT_ALLOWED, detail, "Complete it, and go on in a new handoff.")
