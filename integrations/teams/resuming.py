"""Going on with a conversation that another run, or an earlier release, has worked on."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...client import Client, Handoff, State
from ...client.client import withholding
from ...client.errors import Unsent
from ...core.authority.refusals import Refused
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.protocol.commands import Create
from .conversations import Turn, last_reply, open_transfers, stopped_at_a_result
from .file import Route
from .locks import running_elsewhere


def answered(turns: Sequence[Turn], message: str | None, conversation: str) -> str | None:
    """The answer of a run that has ended, if that is all that there is to resume."""
    if message is not None and open_transfers(turns):
        raise InvalidInput(f"{quoted(conversation)} waits for a handoff. Resume it first.")
    if message is not None or open_transfers(turns) or stopped_at_a_result(turns):
        return None
    if (reply := last_reply(turns)) is None:
        raise InvalidInput(f"No run is paused in the conversation {quoted(conversation)}.")
    return reply


async def verify_first(handoff: Handoff, conversation: str) -> None:
    """Machines share no lock. Of runs that wait for one result, the one that verifies goes on."""
    if handoff.state is State.COMPLETED:
        await handoff.returned()  # checks its signatures
        try:
            await handoff.verify()
            return
        except Refused:
            await handoff.refresh()
            if not handoff.status.is_final:
                raise
    if handoff.state is State.VERIFIED:
        raise running_elsewhere(conversation)


async def made_with_another_filter(
    client: Client, route: Route, terms: Mapping[str, Any]
) -> Handoff | None:
    """A run that paused before an upgrade has the same terms, but its context may differ."""
    try:
        return await withholding(client).delegate(**terms)
    except Unsent as unsent:
        create = unsent.batch.first
    assert isinstance(create, Create)
    handoff = await client.get(create.handoff)
    new, signed = create.packet, handoff.packet
    # Times were worked out from the sender's clock then, and from the service's now.
    drift = max(abs(new.due - signed.due), abs(new.authority.expires - signed.authority.expires))
    same = drift <= limits.CLOCK_SKEW and signed == new.but(
        authority=new.authority.but(expires=signed.authority.expires),
        deadline=signed.deadline,
        context=signed.context,
        filtering=signed.filtering,
    )
    return handoff if same and set(await handoff.context() or ()) <= set(route.share) else None
