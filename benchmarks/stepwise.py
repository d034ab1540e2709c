"""Our lifecycle over HTTP, one signed command a request."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

from ..client import Client
from ..client.connection import Connection
from ..client.home import Home
from ..client.signer import fresh_key, now
from ..core.attachments import Attachment
from ..core.drafts import PacketDraft
from ..core.ids import default_work_id, handoff_id
from ..core.lifecycle import State
from ..core.model import digest_of
from ..core.policy import default_policy
from ..scenarios.cast import APPROVER, assembled
from ..scenarios.review import GOAL, RECEIVERS


@asynccontextmanager
async def stepwise_lifecycles(home: Home) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    async with assembled(home) as cast:
        (grant,) = await cast.triage.grants()
    # Enough for every handoff that is open at once to hold its share.
    for giver, given in ((None, grant.holding.parent), (grant.issuer, grant.id)):
        async with Client(giver, home=home.path) as client:
            await client.top_up(str(given), {"money": "400 USD"})
    sender, approver, receiver = map(home.signer, ("triage", APPROVER, "reviewer"))
    draft = PacketDraft.of(
        {"receiver": "reviewer", "goal": GOAL, "authority": RECEIVERS, "context": {"pr": 431}}
    )
    connection = Connection(home.url(), sender, timeout=60)

    async def lifecycle() -> None:
        key = fresh_key()
        name = handoff_id(sender.tenant, sender.name, key)
        terms = draft.at(now(), grant.holding, default_work_id(name))
        create = sender.command("create", terms.attachments, key, handoff=name, packet=terms.packet)
        (outcome,) = await connection.send(create)
        output = Attachment.salted({"vulnerable": 2})
        steps: list[tuple[Any, str, dict[str, Any]]] = [
            (approver, "approve", {"receiver": "reviewer", "policy": default_policy().digest}),
            (receiver, "claim", {}),
            (receiver, "accept", {}),
            (receiver, "start", {}),
            (receiver, "complete", {"output": output.digest, "attachments": (output,)}),
            (sender, "verify", {"output": output.digest}),
        ]
        packet = {"handoff": name, "digest": digest_of(terms.packet)}
        for signer, verb, fields in steps:
            command = signer.command(verb, **packet, **fields, version=outcome.version)
            (outcome,) = await connection.send(command)
        if outcome.state != State.VERIFIED:
            raise RuntimeError(f"{name} ended as {outcome.state}")

    async with aclosing(connection):
        yield lifecycle
