"""Observe mode: no handoff is created and nothing is refused, but each refusal is reported."""

from typing import TYPE_CHECKING, Any, Self

from ...client import Guard, Refused
from ...client.guard.guard import state_of
from ...core.authority import ActionScope
from ...core.policy import describe_needs, evaluate, require_policy_allows
from ...core.protocol.packet import Packet
from ...core.rules.grants import require_within_parent
from .config.file import Route
from .holders import Holder
from .receivers import BaseReceiver

if TYPE_CHECKING:
    from .turns import Turn


class ObservedReceiver(BaseReceiver):
    """A receiver whose calls are compared with its route's authority, and run under the grant."""

    def __init__(self, turn: "Turn", sender: Holder, packet: Packet) -> None:
        super().__init__(turn, packet.receiver, sender, lasts=bool(packet.until))
        self.packet = packet

    @classmethod
    async def of(cls, sender: Holder, route: Route, terms: dict[str, Any], goes_on: bool) -> Self:
        """If it `goes_on` with a conversation, there would have been no new handoff to report."""
        turn, state = sender.turn, state_of(await sender.guard())
        packet = await turn.first.draft(terms | {"sender": turn.first.name})
        packet, policy = packet.replace(sender=sender.name), state.watch.policy
        what = f"the handoff from {sender.name} to {route.receiver}"
        ruling = evaluate(policy, packet.policy_input(None))
        try:
            require_within_parent(
                state.link, packet.authority, None, route.receiver, "handoff", dict
            )
            require_policy_allows(policy, ruling, sender.name, {})
        except Refused as error:
            await report(sender, "handoff", error)
        if ruling.needs and not goes_on:
            turn.warn(f"Observed: {what} would have waited for {describe_needs(ruling.needs)}.")
        withheld = ", ".join(each.item for each in packet.filtering.withheld)
        if withheld and not goes_on:
            turn.warn(f"Observed: {what} would have withheld {withheld}.")
        return cls(turn, sender, packet)

    @property
    def client(self) -> Any:
        return self.turn.first.client

    async def _open(self) -> Guard:
        guard, packet = await super()._open(), self.packet
        watch = state_of(guard).watch
        pretended = {"authority": packet.authority, "mode": packet.mode, "reason": packet.reason}
        watch.link = watch.link.replace(holder=self.name, giver=packet.sender, **pretended)
        return guard


async def report(holder: Holder, capability: str, error: Refused) -> None:
    """Put a refusal on the record, and raise it unless this turn only observes."""
    state_of(await holder.guard()).refuse_call(ActionScope(capability=capability), error)
