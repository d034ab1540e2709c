"""Running a tool whose action is reserved: the last checks, the call, and its settlement."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...core.authority.refusals import Code, Refused, refuse
from ...core.policy import Policy
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import Call
from ...core.tools.results import reports_error
from ..errors import NothingHappened
from .deliveries import on_delivery_failure
from .folders import LOCAL_FOLDERS, Folders
from .settlement import Settlements
from .state import GuardState
from .symlinks import require_symlinks_permitted


@dataclass(frozen=True)
class Tool:
    """One call of a tool, ready to be made."""

    run: Callable[[], Awaitable[Any]]
    bind: Callable[[], Call]
    returns: Callable[[], Any] = lambda: Any
    """Gives the tool's return type."""
    check: Callable[[], Awaitable[Any]] | None = None
    used: Callable[[Any], Mapping[str, Any]] | None = None
    folders: Folders | None = LOCAL_FOLDERS
    """None if the tool runs on another machine."""


async def do_nothing() -> None:
    """Stand in for the tool of a call that is only checked."""


@dataclass(frozen=True)
class Execution:
    state: GuardState
    tool: Tool
    call: Call
    settlements: Settlements

    async def run(self, action_id: str, terms: ActionTerms, policy: Policy) -> Any:
        """Run the tool and settle its action. `policy` is the one that the guard checked."""
        call, state, settlements = self.call, self.state, self.settlements
        settle = partial(settlements.settle, state.link.id, action_id)
        try:
            await state.require_confirmed(settlements.wait)
            if self.tool.bind() != call:
                detail = f"the arguments have changed since {action_id} was checked and approved"
                raise refuse(Code.STALE_DIGEST, detail, "Call it again, and leave them alone.")
            # A symbolic link may have changed while the call waited.
            require_symlinks_permitted(call.action, state.authorities, self.tool.folders)
            met = state.restrictions_met(call, policy, self.tool.folders)
            if terms.policy == policy.digest and not set(met) <= set(terms.matched):
                detail = f"a path leads somewhere else than when {action_id} was checked"
                raise refuse(Code.STALE_DIGEST, detail, "Call it again.")
        except BaseException as error:
            # A reason is stored permanently, so it names no argument.
            why = error.code if isinstance(error, Refused) else type(error).__name__
            if isinstance(error, Refused):
                state.report_refusal(call.action, error, call)
            settling = settle("not_done", reason=f"the tool never started ({why})")
            if isinstance(error, Exception):
                await settlements.flush(settling)
            raise
        if not call.read_only:
            state.deliveries.missed.clear()
        try:
            result = await self.tool.run()
        except BaseException as error:
            # Only the type: a reason is stored permanently, and an error's text may hold a secret.
            reason = f"the tool stopped with {type(error).__name__}"
            unsure = "done" if call.read_only else "unknown"
            outcome = "not_done" if isinstance(error, NothingHappened) and error._fresh else unsure
            settling = settle(outcome, reason=reason)
            if isinstance(error, Exception):
                await settlements.flush(settling)
            raise
        if reports_error(result, call.action.arguments, call.read_only):
            is_free = call.read_only and not (terms.amount or terms.counts)
            outcome = "not_done" if is_free else "unknown"
            await settlements.flush(settle(outcome, reason="the tool returned an error"))
            return result
        undo = self._mark_delivered(action_id, result)  # before an equal call can see it as done
        try:
            await settlements.flush(
                settlements.settle_as_done(state.link.id, action_id, terms, result, self.tool.used)
            )
        except BaseException:
            undo()
            raise
        on_delivery_failure(undo)
        return result

    def _mark_delivered(self, action_id: str, result: Any) -> Callable[[], None]:
        """Mark the result as delivered, and return a function that undoes the mark."""
        call, deliveries = self.call, self.state.deliveries
        if call.key or call.read_only:
            return lambda: None
        if not call.at_most_once:
            return partial(deliveries.missed.__setitem__, self.settlements.name, result)
        deliveries.claim(action_id, self.state.token)
        return partial(deliveries.release, action_id)
