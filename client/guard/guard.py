"""The guard as its user sees it."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from ...core.authority import Action, Authority, Budget, Footprint
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.terms.call_identity import Call
from ..errors import NothingHappened
from .at_most_once import Once, Tool
from .earlier_actions import R, Wait
from .state import Gate

_CURRENT: ContextVar[Gate | None] = ContextVar("guard", default=None)


class Guard:
    """Checks calls against one handoff or grant, whose chain it has verified and keeps watching."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.id: str = gate.link.id
        self.holder: str = gate.link.holder

    @property
    def authority(self) -> Authority:
        """A copy, since every guard of its link shares the mappings in it."""
        return Authority.of(self._gate.link.authority.plain())

    async def require(
        self,
        capability: str,
        *,
        resources: Iterable[str] = (),
        data: Iterable[str] = (),
        recipients: Iterable[str] = (),
        arguments: Mapping[str, Any] | None = None,
        amount: str | None = None,
        counts: Mapping[str, int] | None = None,
    ) -> None:
        """Raise `Refused` unless this may be done now. What it uses of the budget is spent.

        It cannot know whether you then do it once or twice. For a side effect, use `guarded`.
        """
        touched = {"resources": resources, "data": data, "recipients": recipients}
        action = Action.of(
            {"capability": capability, "arguments": arguments, "amount": amount, **touched}
        )
        counted = Budget.of(counts or {})
        if counted.money:
            raise InvalidInput("counts: give money as the amount")
        used = {name: number for name, number in counted.counters.items() if number}
        call = Call(action, used, bound={facet: list(getattr(action, facet)) for facet in touched})
        await run_async(self._gate, capability, Tool(run=_nothing, bind=lambda: call))

    def prove(self, to: str) -> str:
        """For the tool server `to`, which passes it to `admit`. It is good once, for minutes."""
        gate = self._gate
        proof = gate.signer.command(
            "appoint",
            life=limits.PROOF_VALIDITY - limits.CLOCK_SKEW,
            link=self.id,
            digest=gate.link.digest,
            claim=gate.claim,
            guard=to,
        )
        return proof.envelope.text()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within this block, `guarded` tools run under this guard."""
        token = _CURRENT.set(self._gate)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    async def close(self) -> None:
        """Send what is still to be reported, and refuse from now on."""
        await self._gate.close()


@asynccontextmanager
async def in_charge(guard: Guard) -> AsyncIterator[None]:
    """Apply the guard to a block, and cancel the block if anyone else ends its authority."""
    with guard.applied():
        if guard._gate.observes:
            yield
        else:
            async with guard._gate.watch.cancelling(even_by_its_holder=False):
                yield


def current_gate(capability: str) -> Gate:
    if gate := _CURRENT.get():
        return gate
    raise refuse(
        Code.NO_GRANT,
        f"{capability} was called under no handoff and no grant",
        "Call it within `offer.take()`, `workbench.guard()` or `guard.applied()`.",
    )


async def run_async(gate: Gate, capability: str, tool: Tool) -> Any:
    if gate.observes:
        return await _run(gate, capability, tool, _awaiting)
    async with gate.watch.cancelling(even_by_its_holder=True):
        return await _run(gate, capability, tool, _awaiting)


def run_sync(gate: Gate, capability: str, tool: Tool) -> Any:
    try:
        _run(gate, capability, tool, _blocking).send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("nothing on a sync tool's path suspends")


async def _run(gate: Gate, capability: str, tool: Tool, wait: Wait) -> Any:
    try:
        call = tool.bind()
    except Refused as no:
        gate.turn_down(Footprint(capability=capability), no)
        call = None
    try:
        if call is None or gate.decides_alone(call, tool.folders):
            return await tool.run()
        return await Once(gate, wait, tool, call).run()
    except NothingHappened as nothing:
        nothing._fresh = False
        raise


async def _awaiting(future: Future[R], /) -> R:
    return await asyncio.shield(asyncio.wrap_future(future))


async def _blocking(future: Future[R], /) -> R:
    return future.result()


async def _nothing() -> None:
    return None
