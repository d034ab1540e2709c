"""Who may claim a handoff. In a group, the approval names the members and the first one wins."""

from collections.abc import Collection
from datetime import datetime

from ..authority.refusals import Code, refuse
from ..base import limits
from ..identity.members import Member
from ..policy import evaluate
from ..protocol.commands import Advance
from ..protocol.packet import Packet
from ..state.handoff import Handoff
from ..state.timeouts import cycle_reason
from .decision_context import HandoffContext
from .signers import require_attested

_ANOTHER = "Leave it to another member."


def require_claimable_group(
    packet: Packet, members: Collection[str], claimants: Collection[str]
) -> None:
    """Check that someone can claim. `claimants` are the `members` who would be able to."""
    join = f"Name another receiver, or run: handoff identity amend NAME --add-group {packet.group}"
    if not members:
        raise refuse(Code.UNKNOWN_IDENTITY, f"nobody is in the group {packet.group}", join)
    if len(members) > limits.GROUP_MEMBERS:
        detail = f"{packet.group} has more than the limit of {limits.GROUP_MEMBERS} members"
        raise refuse(Code.TOO_LARGE, detail, "Hand it to a smaller group.")
    if not claimants:
        why = "each member has another role in it, or joined too recently"
        raise refuse(Code.NOT_ALLOWED, f"nobody in {packet.group} could claim it: {why}", join)


def require_may_claim(
    handoff: Handoff, claim: Advance, claimer: Member, ctx: HandoffContext, now: datetime
) -> None:
    """Check the claimer against everything that would stop a handoff addressed to it by name."""
    packet = handoff.packet
    if packet.group and packet.group not in claimer.groups:
        raise refuse(Code.WRONG_RECEIVER, f"{claimer.name} has left {packet.group}", _ANOTHER)
    if packet.group and (why := cycle_reason(packet, claimer.name, ctx.chain)):
        raise refuse(Code.NOT_ALLOWED, why, _ANOTHER)
    ruling = evaluate(ctx.current_policy, packet.policy_input(claimer), ctx.rules)
    if ruling.asks_more_than(handoff.ruling):
        raise refuse(
            Code.DENIED,
            f"for {claimer.name}, {ruling.source} asks for more than this handoff's approval",
            _ANOTHER if packet.group else "Have its sender revise it for a new approval.",
        )
    demands = ruling.device_demands_for("receiver")
    require_attested(demands, claim, handoff.digest, claimer.name, ctx, now)
