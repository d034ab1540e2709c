"""A binding's `also_needs`: one call that needs two capabilities, and uses both or neither."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...core.authority.refusals import Refused
from ...core.base.errors import HandoffError
from ...core.crypto.attachments import Attachment
from ...core.rules.actions import needs_the_service
from ...core.terms.call_identity import Call
from .._transport.signer import now
from ..errors import NothingHappened
from .at_most_once import AtMostOnceCall
from .execution import Tool, do_nothing
from .state import GuardState
from .waiting import Wait


async def run_with_both(state: GuardState, wait: Wait, tool: Tool, call: Call) -> Any:
    """Run a call, and record its second capability as a read just before the tool starts."""
    second = _second_of(call)
    if state.observes:
        for each in (second, call):
            await state.decide(each, tool.folders, wait)
        return await tool.run()

    # 1. Check both. As writes, since a read would be reported as made.
    for each in (second, call):
        await state.decide(replace(each, read_only=False), tool.folders, wait)

    # 2. Wait for any approval of the second, and leave it unused.
    check = Tool(run=do_nothing, bind=lambda: _second_of(tool.bind()), folders=tool.folders)
    asking = _UntilApproved(state, wait, check, second)
    if state.evaluate(second, tool.folders).needs:
        with suppress(_Approved):
            await asking.run()

    # 3. Reserve the call. If the second is refused after all, release the reservation.
    async def run() -> Any:
        try:
            ruling = state.evaluate(second, tool.folders)
            if needs_the_service({}, state.link, state.watch.policy, ruling):
                await AtMostOnceCall(state, wait, check, second).run()
                await state.require_confirmed(wait)
            else:
                state._reporter.note(now(), second.action, second.bound)
        except HandoffError as error:
            raise _SecondRefused(error) from None
        asking.approved = None  # it is used
        return await tool.run()

    try:
        if await state.decide(call, tool.folders, wait):
            return await run()
        return await AtMostOnceCall(state, wait, replace(tool, run=run), call).run()
    except _SecondRefused as refused:
        raise refused.error from None
    except Refused:
        await asking.withdraw()
        raise


def _second_of(call: Call) -> Call:
    action = call.action.replace(capability=call.also_needs, amount=None)
    as_a_read: dict[str, Any] = {"read_only": True, "at_most_once": False, "key": None}
    return replace(call, action=action, counts={}, also_needs=None, **as_a_read)


class _Approved(Exception):
    pass


class _UntilApproved(AtMostOnceCall):
    """Asks and waits as a real call does, and stops where that would use the approval."""

    approved: str | None = None

    async def withdraw(self) -> None:
        """Give the approval up, since the call that it was for will not run."""
        if self.approved:
            link, reason = self.state.link.id, "the call was refused"
            settlement = self.settlements.settle(link, self.approved, "not_done", reason=reason)
            await self.settlements.flush(settlement)

    async def _reserve(
        self, verb: str, key: str, action_id: str, *attachments: Attachment, **fields: Any
    ) -> bool:
        if verb == "redeem":
            self.approved = action_id
            raise _Approved
        return await super()._reserve(verb, key, action_id, *attachments, **fields)


class _SecondRefused(NothingHappened):
    def __init__(self, error: HandoffError) -> None:
        super().__init__()
        self.error = error
