"""Whole handoffs, single commands and guarded writes, against bare workflows on the same server."""

import asyncio
import statistics
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from time import perf_counter
from typing import Any

from temporalio.client import Client as TemporalClient
from temporalio.service import GrpcCompression

from ..client import Client, Task, guarded
from ..client._transport.connection import Connection
from ..client._transport.signer import Signer, new_idempotency_key, now
from ..client.guard.guard import state_of
from ..core.authoring.drafts import PacketDraft
from ..core.base.ids import default_work_id, handoff_id
from ..core.base.model import digest_of
from ..core.crypto.attachments import Attachment
from ..core.policy import default_policy
from ..core.protocol.batch import SignedCommand
from ..core.protocol.outcomes import Outcome
from ..core.state.lifecycle import State
from ..core.terms.chains import Delegation
from ..scenarios.participants import APPROVER, Participants
from ..scenarios.review import GOAL, RECEIVER_AUTHORITY
from .bare import SIGNALS, Lifecycle, bare_lifecycles
from .stack import Stack, funded_participants, throwaway_stack
from .timing import AT_ONCE, Figures, Work, many, median, ratio, seconds

ROUNDS, LIFECYCLES, ONE_BY_ONE, WRITES = 5, 64, 6, 40

_BASELINES = {"temporal": "bare", "local_activity": "bare_local"}  # keyed by a ratio's suffix
_CONTEXT, _OUTPUT = {"pr": 431}, {"vulnerable": 2}
_DRAFT = PacketDraft.of(
    {"receiver": "reviewer", "goal": GOAL, "authority": RECEIVER_AUTHORITY, "context": _CONTEXT}
)
_POLICY = default_policy().digest


@dataclass
class Stepwise:
    """Drives handoffs over HTTP, with one signed command per request."""

    connection: Connection
    grant: Delegation
    sender: Signer
    approver: Signer
    receiver: Signer
    spans: list[float] = field(default_factory=list)
    """Seconds from sending each command to its outcome."""

    async def lifecycle(self, steps: int = SIGNALS) -> str:
        key, sender, receiver = new_idempotency_key(), self.sender, self.receiver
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
        """Return the median command latency on an otherwise idle service."""
        self.spans.clear()
        for _ in range(ONE_BY_ONE):
            await self.lifecycle()
        return statistics.median(self.spans)


@asynccontextmanager
async def stepwise(participants: Participants) -> AsyncIterator[Stepwise]:
    (grant,) = await participants.triage.grants()
    sender, approver, receiver = map(participants.env.signer, ("triage", APPROVER, "reviewer"))
    async with aclosing(participants.env.connection("triage")) as connection:
        yield Stepwise(connection, grant.delegation, sender, approver, receiver)


async def by_the_client(
    participants: Participants, work: Callable[[Task], Awaitable[None]] | None = None
) -> None:
    """Run a handoff as the README does, with the receiver's and the sender's bundle checks."""
    sent = await participants.triage.delegate(
        to="reviewer", goal=GOAL, authority=RECEIVER_AUTHORITY, context=_CONTEXT
    )
    await (await participants.approver.get(sent.id)).approve()
    async with (await participants.reviewer.get(sent.id)).take() as task:
        if work:
            await work(task)
        await task.complete(_OUTPUT)
    await sent.result()
    _require_verified(sent.id, sent.state)


@guarded("advisories.query", amount="{amount} USD", key="{order}")
async def _pay(order: str, amount: Decimal) -> str:
    return order


async def _write_seconds(participants: Participants) -> float:
    """Return the guard's median overhead, measured on a tool that does nothing."""
    spans = []

    async def pay_and_settle(task: Task) -> None:
        await _pay(new_idempotency_key(), Decimal("0.01"))
        await state_of(task).background.wait_until_settled()  # it settles after returning

    async def work(task: Task) -> None:
        spans.extend([await seconds(pay_and_settle(task)) for _ in range(WRITES)])
        if (cents := (await task.budget())["money"].spent) != WRITES:
            raise RuntimeError(f"{cents} of {WRITES} payments were settled")

    await by_the_client(participants, work)
    return statistics.median(spans)


async def _step_seconds(bare: Lifecycle) -> float:
    return statistics.median([span for _ in range(ONE_BY_ONE) for span in await bare()])


async def measure() -> Figures:
    with throwaway_stack() as stack:
        return await measure_on(stack)


async def measure_on(stack: Stack) -> Figures:
    temporal = await TemporalClient.connect(
        stack.local.temporal_address,
        grpc_compression=GrpcCompression.NONE,  # as the service connects
    )
    async with (
        funded_participants(stack) as participants,
        stepwise(participants) as ours,
        bare_lifecycles(temporal) as bare,
        Client("reviewer", home=stack.home.path) as payer,  # which keeps its acknowledgements
    ):
        client = partial(by_the_client, participants)
        figures = await _throughput(stack, {"stepwise": ours.lifecycle, **bare, "client": client})
        spans = defaultdict(list)
        for _ in range(ROUNDS):
            spans["latency"].append(await ours.command_seconds())
            for name, lifecycle in bare.items():
                spans[name].append(await _step_seconds(lifecycle))
            spans["write"].append(await _write_seconds(replace(participants, reviewer=payer)))
        return {
            **figures,
            **_ratios(spans, "latency", "write"),
            "command_ms": median(spans["latency"], 1e3),
            "write_ms": median(spans["write"], 1e3),
            **{f"{name}_step_ms": median(spans[name], 1e3) for name in bare},
            **await _history(temporal, await ours.lifecycle()),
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
        **_ratios(rates, "stepwise", "client"),
        "lifecycles_per_second": {name: median(each) for name, each in rates.items()},
        "cpu_ms_per_lifecycle": {
            name: {process: total // (ROUNDS * LIFECYCLES) for process, total in used.items()}
            for name, used in cpu.items()
        },
    }


def _ratios(rounds: dict[str, list[float]], *ours: str) -> Figures:
    return {
        f"{name}_vs_{key}": ratio(rounds[name], rounds[baseline])
        for key, baseline in _BASELINES.items()
        for name in ours
    }


async def _history(temporal: TemporalClient, handoff: str) -> Figures:
    workflow = temporal.get_workflow_handle(handoff)
    await asyncio.wait_for(workflow.result(), 60)
    closed = (await workflow.describe()).raw_info
    return {
        "history_events": closed.history_length,
        "history_kb": round(closed.history_size_bytes / 1e3, 1),
    }


def _require_verified(name: str, state: str | None) -> None:
    if state != State.VERIFIED:
        raise RuntimeError(f"{name} ended as {state}")
