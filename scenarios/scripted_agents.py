"""The cast, doing its part in a visitor's handoffs. It keeps no state, so a restart loses none."""

import asyncio
from contextlib import suppress

from ..client import Client, Handoff, HandoffError, NeedsRework, State, Task
from ..core.state.lifecycle import OPEN
from ..core.views.replies import Status
from .participants import AGENTS, APPROVER, PRINCIPAL, Cast
from .review import CONTEXT, RECEIVERS, do_the_review

_PAUSE = 0.4  # seconds, so that a visitor can follow


async def play_on(cast: Cast, visitor: str) -> None:
    """In each of the visitor's handoffs, take the next step if it is the cast's."""
    found = [each.status async for each in cast.approver.handoffs(state=OPEN)]
    turns = [
        (player, each)
        for each in found
        if each.principal == visitor and (player := _whose_turn(cast, each, visitor))
    ]
    await asyncio.gather(*(_play(*each) for each in turns))


def _whose_turn(cast: Cast, status: Status, visitor: str) -> Client | None:
    name = status.awaited
    if status.state is State.CREATED:  # nobody approves what they send or receive
        name = APPROVER if visitor in (status.packet.sender, status.receiver) else None
    elif status.state in (State.CHANGES_REQUESTED, State.REJECTED):
        name = name if status.author_key == cast.stage.key_of("triage").public.id else None
    elif status.state is State.LAPSED:
        name = None
    players = {PRINCIPAL: cast.principal, APPROVER: cast.approver}
    return (players | {each: getattr(cast, each) for each in AGENTS}).get(name or "")


async def _play(player: Client, status: Status) -> None:
    await asyncio.sleep(_PAUSE)
    with suppress(HandoffError):  # the visitor came first, or the sandbox is used up
        handoff = await player.get(status.id)
        if handoff.version == status.version:
            await _step(handoff)


async def _step(handoff: Handoff) -> None:
    match handoff.state:
        case State.CREATED:
            await handoff.approve()
        case State.CHANGES_REQUESTED | State.REJECTED:
            await handoff.revise(authority=RECEIVERS | {"budget": {"money": "1.00 USD"}})
        case State.APPROVED:
            await handoff.offer()
        case State.OFFERED:
            await handoff.claim()
        case State.CLAIMED:
            await handoff.accept()
        case State.ACCEPTED:
            await handoff.start()
        case State.STARTED:
            async with handoff.resume() as task:
                await _work(task)
        case State.COMPLETED:
            await handoff.returned()
            await handoff.verify()
        case _:
            await handoff.cancel("A script cannot settle a dispute")


async def _work(task: Task) -> None:
    try:
        if task.context == CONTEXT:
            await do_the_review(task)
        else:
            await task.complete({"summary": "A synthetic agent took each step, and did no work."})
    except NeedsRework:
        await task.fail("A synthetic agent cannot meet this packet")
