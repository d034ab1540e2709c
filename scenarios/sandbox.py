"""A visitor's sandbox: enrol everyone, and take the participants' steps in the visitor's handoffs.

The visitor is a principal and an approver. No state is kept, so a restart loses none.
"""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import replace

from ..client import Client, Handoff, HandoffError, NeedsRework, PublicKey, SigningKey, State, Task
from ..client._transport.signer import CommandDraft
from ..client.client import session_of
from ..core.crypto.keys import PrivateKey
from ..core.identity.members import Identity, Kind, Role
from ..core.state.lifecycle import OPEN
from ..core.views.replies import Status
from .participants import (
    ADMIN,
    AGENTS,
    APPROVER,
    PRINCIPAL,
    Participants,
    ScenarioEnv,
    create_grants,
    enrol_participants,
)
from .review import CONTEXT, RECEIVER_AUTHORITY, do_the_review

_TEMPLATE = {
    "name": "read-one-file",
    "description": "Read one file of the shop's repository, and nothing else",
    "parameters": {"file": {"example": "poetry.lock", "description": "The file's name"}},
    "authority": {
        "allow": [{"capabilities": ["repo.read"], "resources": ["repo://acme/shop/{file}"]}],
        "expires": "30m",
    },
}
_PAUSE = 0.4  # seconds, so that a visitor can follow


def synthetic_key(seed: str, name: str) -> SigningKey:
    return PrivateKey(hashlib.sha512(f"{seed} {name}".encode()).digest())


async def populate_sandbox(env: ScenarioEnv, visitor: str, key: PublicKey) -> None:
    """Enrol everyone. A temporary key signs the visitor's first grant and is then discarded."""
    stand_in = PrivateKey.generate()
    roles, theirs = (Role.APPROVER,), (key, stand_in.public)
    identity = Identity(name=visitor, kind=Kind.PERSON, roles=roles, keys=theirs)
    async with env.client(ADMIN) as admin:
        await enrol_participants(env, admin)
        await session_of(admin).send(CommandDraft("enrol", identity=identity))
        await create_grants(replace(env, key_of=lambda _: stand_in), admin, visitor)
        await admin.set_template(_TEMPLATE)


async def take_next_steps(participants: Participants, visitor: str) -> None:
    """Take the next step in each of the visitor's handoffs that waits for a participant."""
    found = [each.status async for each in participants.approver.handoffs(state=OPEN)]
    turns = [
        (client, each)
        for each in found
        if each.principal == visitor and (client := _whose_turn(participants, each, visitor))
    ]
    await asyncio.gather(*(_take_turn(*each) for each in turns))


def _whose_turn(participants: Participants, status: Status, visitor: str) -> Client | None:
    name = status.awaited
    if status.state is State.CREATED:  # nobody approves what they send or receive
        name = APPROVER if visitor in (status.packet.sender, status.receiver) else None
    elif status.state in (State.CHANGES_REQUESTED, State.REJECTED):
        name = name if status.author_key == participants.env.key_of("triage").public.id else None
    elif status.state is State.LAPSED:
        name = None
    clients = {PRINCIPAL: participants.principal, APPROVER: participants.approver}
    return (clients | {each: getattr(participants, each) for each in AGENTS}).get(name or "")


async def _take_turn(client: Client, status: Status) -> None:
    await asyncio.sleep(_PAUSE)
    with suppress(HandoffError):  # the visitor acted first, or the sandbox is used up
        handoff = await client.get(status.id)
        if handoff.version == status.version:
            await _step(handoff)


async def _step(handoff: Handoff) -> None:
    match handoff.state:
        case State.CREATED:
            await handoff.approve()
        case State.CHANGES_REQUESTED | State.REJECTED:
            await handoff.revise(authority=RECEIVER_AUTHORITY | {"budget": {"money": "1.00 USD"}})
        case State.APPROVED:
            await handoff.offer()
        case State.OFFERED:
            await handoff.claim()
        case State.CLAIMED:
            await handoff.accept()
        case State.ACCEPTED:
            await handoff.start()
        case State.STARTED | State.PAUSED:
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
