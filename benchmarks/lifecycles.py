"""Whole handoffs and single commands, against a bare workflow on the same server."""

import statistics
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from ..client.connection import Connection
from ..client.signer import Signer, fresh_key, now
from ..core.attachments import Attachment
from ..core.batch import SignedCommand
from ..core.chains import Holding
from ..core.drafts import PacketDraft
from ..core.ids import default_work_id, handoff_id
from ..core.lifecycle import State
from ..core.model import digest_of
from ..core.outcomes import Outcome
from ..core.policy import default_policy
from ..scenarios.cast import APPROVER, Cast
from ..scenarios.review import GOAL, RECEIVERS
from .bare import SIGNALS, bare_lifecycles
from .stack import Stack, funded_cast, throwaway_stack
from .timing import AT_ONCE, Figures, Work, many, median, ratio, seconds

ROUNDS, LIFECYCLES, ONE_BY_ONE = 5, 64, 6

_CONTEXT, _OUTPUT = {"pr": 431}, {"vulnerable": 2}
_DRAFT = PacketDraft.of(
    {"receiver": "reviewer", "goal": GOAL, "authority": RECEIVERS, "context": _CONTEXT}
)
_POLICY = default_policy().digest


@dataclass
class Stepwise:
    """Over HTTP, one signed command a request."""

    connection: Connection
    grant: Holding
    sender: Signer
    approver: Signer
    receiver: Signer
    spans: list[float] = field(default_factory=list)
    """Of each command, from its sending to its outcome."""

    async def lifecycle(self, steps: int = SIGNALS) -> str:
        key, sender, receiver = fresh_key(), self.sender, self.receiver
        name = handoff_id(sender.tenant, sender.name, key)
        terms = _DRAFT.at(now(), self.grant, default_work_id(name))
        outcome = await self._send(
            sender.command("create", terms.attachments, key, handoff=name, packet=terms.packet)
        )
        output = Attachment.salted(_OUTPUT)
        later: list[tuple[Signer, str, dict[str, Any]]] = [
            (self.approver, "approve", {"receiver": receiver.name, "policy": _POLICY}),
            (receiver, "claim", {}),
            (receiver, "accept", {}),
            (receiver, "start", {}),
            (receiver, "complete", {"output": output.digest, "attachments": (output,)}),
            (sender, "verify", {"output": output.digest}),
        ]
        packet: dict[str, Any] = {"handoff": name, "digest": digest_of(terms.packet)}
        for signer, verb, fields in later[: steps - 1]:
            command = signer.command(verb, **packet, **fields, version=outcome.version)
            outcome = await self._send(command)
        if steps == SIGNALS:
            _require_verified(name, outcome.state)
        return name

    async def _send(self, command: SignedCommand) -> Outcome:
        started = perf_counter()
        (outcome,) = await self.connection.send(command)
        self.spans.append(perf_counter() - started)
        return outcome

    async def command_seconds(self) -> float:
        """The median, with nothing else going on."""
        self.spans.clear()
        for _ in range(ONE_BY_ONE):
            await self.lifecycle()
        return statistics.median(self.spans)


@asynccontextmanager
async def stepwise(cast: Cast) -> AsyncIterator[Stepwise]:
    (grant,) = await cast.triage.grants()
    sender, approver, receiver = map(cast.stage.signer, ("triage", APPROVER, "reviewer"))
    async with aclosing(cast.stage.connection("triage")) as connection:
        yield Stepwise(connection, grant.holding, sender, approver, receiver)


async def by_the_client(cast: Cast) -> None:
    """As the README has it, with the receiver's and the sender's checks of the record."""
    sent = await cast.triage.delegate(
        to="reviewer", goal=GOAL, authority=RECEIVERS, context=_CONTEXT
    )
    await (await cast.approver.get(sent.id)).approve()
    async with (await cast.reviewer.get(sent.id)).take() as task:
        await task.complete(_OUTPUT)
    await sent.result()
    _require_verified(sent.id, sent.state)


async def measure() -> Figures:
    with throwaway_stack() as stack:
        async with (
            funded_cast(stack) as cast,
            stepwise(cast) as ours,
            bare_lifecycles(stack.local.temporal_address) as bare,
        ):
            ways: dict[str, Work] = {
                "stepwise": ours.lifecycle,
                "bare": bare,
                "client": partial(by_the_client, cast),
            }
            figures = await _throughput(stack, ways)
            commands, steps = [], []
            for _ in range(ROUNDS):
                commands.append(await ours.command_seconds())
                steps.append(
                    statistics.median([span for _ in range(ONE_BY_ONE) for span in await bare()])
                )
    return figures | {
        "latency_vs_temporal": ratio(commands, steps),
        "command_ms": median(commands, 1e3),
        "bare_step_ms": median(steps, 1e3),
    }


async def _throughput(stack: Stack, ways: dict[str, Work]) -> Figures:
    for lifecycle in ways.values():
        await many(lifecycle, AT_ONCE)  # to warm up
    rates, cpu = defaultdict(list), {name: Counter[str]() for name in ways}
    for _ in range(ROUNDS):
        for name, lifecycle in ways.items():
            cpu[name].subtract(stack.cpu_ms())
            rates[name].append(LIFECYCLES / await seconds(many(lifecycle, LIFECYCLES)))
            cpu[name].update(stack.cpu_ms())
    return {
        "stepwise_vs_temporal": ratio(rates["stepwise"], rates["bare"]),
        "client_vs_temporal": ratio(rates["client"], rates["bare"]),
        "lifecycles_per_second": {name: median(each) for name, each in rates.items()},
        "cpu_ms_per_lifecycle": {
            name: {process: total // (ROUNDS * LIFECYCLES) for process, total in used.items()}
            for name, used in cpu.items()
        },
    }


def _require_verified(name: str, state: str | None) -> None:
    if state != State.VERIFIED:
        raise RuntimeError(f"{name} ended as {state}")
