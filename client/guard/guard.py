"""The public `Guard`, and running a tool call under it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from ...core.authority import Action, ActionScope, Authority, Budget
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import limits
from ...core.base.errors import InvalidInput
from ...core.terms.budgets import Balance
from ...core.terms.call_identity import Call
from ...core.terms.tagged_json import tagged
from ..errors import NothingHappened
from ..values import argument_json
from . import metering
from .at_most_once import AtMostOnceCall
from .execution import Tool, do_nothing
from .second_check import run_with_both
from .state import GuardState
from .waiting import Wait, awaiting, blocking

_CURRENT: ContextVar[GuardState | None] = ContextVar("guard", default=None)


class Guard:
    """Checks calls against one handoff or grant, whose chain it has verified and keeps watching."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        self.id: str = state.link.id
        self.holder: str = state.link.holder

    @property
    def authority(self) -> Authority:
        """A copy of the authority that calls are checked against."""
        return Authority.of(self._state.link.authority.plain())  # other guards share its mappings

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
        """Raise `Refused` unless this call is permitted now, and spend its share of the budget.

        It cannot know whether you then act once or twice. For a side effect, use `guarded`.
        """
        touched = {"resources": resources, "data": data, "recipients": recipients}
        given = arguments and tagged(argument_json(arguments))
        action = Action.of(
            {"capability": capability, "arguments": given, "amount": amount, **touched}
        )
        counted = Budget.of(counts or {})
        if counted.money:
            raise InvalidInput("counts: give money as the amount")
        used = {name: number for name, number in counted.counters.items() if number}
        call = Call(action, used, bound={facet: list(getattr(action, facet)) for facet in touched})
        await run_async(self._state, capability, Tool(run=do_nothing, bind=lambda: call))

    async def budget(self) -> dict[str, Balance]:
        """Return each counter's balance, with what is `left`. Money is in its smallest unit."""
        return await metering.balances(self._state)

    async def require_budget(self, *, tokens: int = 0, cost: str | None = None) -> None:
        """Before a model request, raise `Refused` if the authority has ended or cannot cover it.

        A budget of `tokens` must have that many left, and at least one. A budget of money must
        cover `cost`, such as "0.002 USD". Nothing is reserved: report the use with `meter`.
        """
        await metering.require_budget(self._state, tokens, cost)

    async def meter(
        self,
        model: str,
        *,
        input_tokens: int,
        output_tokens: int,
        cost: str | None = None,
        estimated: bool = False,
        key: str | None = None,
    ) -> None:
        """Record what a model request used, and charge it to this budget's `tokens` and money.

        `cost` is exact, such as "0.00012375 USD". Set `estimated` if the provider reported no
        usage. It works even when the budget is spent, or the authority has ended.
        """
        tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        await metering.meter(self._state, model, key, cost=cost, estimated=estimated, **tokens)

    def prove(self, to: str) -> str:
        """Return a single-use proof, valid for minutes, for the tool server `to` to `admit`."""
        state = self._state
        proof = state.signer.command(
            "appoint",
            life=limits.PROOF_VALIDITY - limits.CLOCK_SKEW,
            link=self.id,
            digest=state.link.digest,
            claim=state.claim,
            guard=to,
        )
        return proof.envelope.text()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Return a context manager within which `guarded` tools run under this guard."""
        token = _CURRENT.set(self._state)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    async def close(self) -> None:
        """Send the remaining settlements and reports, and refuse all later calls."""
        await self._state.close()


def state_of(guard: Guard) -> GuardState:
    """Return a guard's internal state. It is for this project's packages, and is not public."""
    return guard._state


@asynccontextmanager
async def enforcing(guard: Guard) -> AsyncIterator[None]:
    """Apply the guard to a block, and cancel the block if anyone else ends its authority."""
    with guard.applied():
        if guard._state.observes:
            yield
        else:
            async with guard._state.watch.cancelling(even_if_by_holder=False):
                yield


def current_state(capability: str) -> GuardState:
    if state := _CURRENT.get():
        return state
    raise refuse(
        Code.NO_GRANT,
        f"{capability} was called under no handoff and no grant",
        "Call it within `offer.take()`, `workbench.guard()` or `guard.applied()`.",
    )


async def run_async(state: GuardState, capability: str, tool: Tool) -> Any:
    if state.observes:
        return await _run(state, capability, tool, awaiting)
    async with state.watch.cancelling(even_if_by_holder=True):
        return await _run(state, capability, tool, awaiting)


def run_sync(state: GuardState, capability: str, tool: Tool) -> Any:
    try:
        _run(state, capability, tool, blocking).send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("nothing on a sync tool's path suspends")


async def _run(state: GuardState, capability: str, tool: Tool, wait: Wait) -> Any:
    try:
        call = tool.bind()
    except Refused as error:
        state.refuse_call(ActionScope(capability=capability), error)
        call = None
    state.background.calls.add(token := object())
    try:
        if call and call.also_needs:
            return await run_with_both(state, wait, tool, call)
        if call is None or await state.decide(call, tool.folders, wait):
            return await tool.run()
        return await AtMostOnceCall(state, wait, tool, call).run()
    except NothingHappened as nothing:
        nothing._fresh = False
        raise
    finally:
        state.background.calls.discard(token)
