"""Guard functions for proxies and adapters, whose tools are not decorated Python functions."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from ...core.authority import Action, ActionScope
from ...core.authority.check import rules_for
from ...core.authority.refusals import Refused
from ...core.base.errors import InvalidInput
from ...core.policy import arguments_read, describe_needs
from ...core.rules.actions import could_permit, evaluate_action
from ...core.state.action import RETRYABLE, UNRESERVED, ActionRecord
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import Call
from ...core.tools.bindings import Binding, Resolver, unbound
from ...core.tools.schemas import Schema, non_empty, normalize_arguments
from .._transport.signer import new_idempotency_key, now
from ..values import argument_json, exact_json
from .at_most_once import AtMostOnceCall
from .deliveries import delivery as delivery
from .execution import Tool
from .folders import LOCAL_FOLDERS, Folders, resolver_for
from .guard import Guard, run_async
from .waiting import awaiting

_log = logging.getLogger(__name__)


def checked_arguments(
    guard: Guard, binding: Binding, given: Mapping[str, Any], schema: Schema
) -> dict[str, Any]:
    """Return the arguments to check and forward: those given, plus defaults that a check reads."""
    state, conditions = guard._state, set[tuple[str, ...]]()
    for capability in filter(None, (binding.capability, binding.also_needs)):
        rules = rules_for(state.link.authority, capability)
        conditions |= {(name,) for rule in rules for name in rule.arguments}
        for name in arguments_read(state.watch.policy, capability):
            conditions |= {(name,), tuple(name.split("."))}
    placeholders = {tuple(path.split(".")) for _, path in binding.named}
    # A binding reads an empty value like a missing one, and sending it could erase a stored value.
    return normalize_arguments(given, schema, conditions | non_empty(placeholders, given, schema))


async def run_bound(
    guard: Guard,
    binding: Binding,
    tool: str,
    arguments: Mapping[str, Any],
    run: Callable[[], Awaitable[Any]],
    folders: Folders | None = LOCAL_FOLDERS,
    with_defaults: Mapping[str, Any] | None = None,
    resolve: Resolver | None = None,
) -> Any:
    """Guard one call, as `guarded` does. `arguments` are the values that `run` will use.

    `with_defaults` are the arguments with every default filled in, for recognising equal calls.
    `resolve` gives the call's resources, in place of the rule that the binding's `paths` names.
    """
    bind = partial(bound_call, binding, tool, arguments, folders, with_defaults, resolve)
    call = Tool(run=run, bind=bind, folders=folders)
    return await run_async(guard._state, binding.capability, call)


def bound_call(
    binding: Binding,
    tool: str,
    arguments: Mapping[str, Any],
    folders: Folders | None = LOCAL_FOLDERS,
    with_defaults: Mapping[str, Any] | None = None,
    resolve: Resolver | None = None,
) -> Call:
    """Return the call that `run_bound` checks."""
    try:
        given = argument_json(arguments)
        whole = None if binding.read_only else exact_json(with_defaults or arguments)
    except InvalidInput as error:
        raise unbound(binding.capability, error) from None
    resolve = resolve or resolver_for(binding, folders)
    return binding.call(given, tool, with_defaults=whole, resolve=resolve)


def may_need_approval(guard: Guard) -> bool:
    """Return False if the policy has no rule that could ask a person about an action."""
    return any(rule.approve for rule in guard._state.watch.policy.actions)


async def request_approval(guard: Guard, call: Call) -> str | None:
    """Ask for the approval that a call needs, and return its action's id. Run nothing.

    Making the call later uses that approval. Raises `Refused` if the request is refused. That is
    on record, so the caller should not make the call as well.
    """
    state = guard._state
    try:
        needs = state.evaluate(call).needs
    except Refused:
        return None  # the call itself will be refused, and reported
    if needs and state.observes:
        waits = f"{call.action.capability} would have waited for {describe_needs(needs)}"
        _log.warning("Observed: %s.", waits)
    if not needs or state.observes:
        return None
    tool = Tool(run=_never, bind=lambda: call)
    found: str | None = await _ApprovalRequest(state, awaiting, tool, call).run()
    return found


def set_approval_timeout(guard: Guard, seconds: float) -> None:
    """Make later calls raise `Pending` when they have waited this long for approval."""
    guard._state.approval_timeout = seconds


def is_offered(guard: Guard, binding: Binding) -> bool:
    """Return whether some call of the tool could run."""
    watch = guard._state.watch
    if observes(guard):
        return True
    needed = filter(None, (binding.capability, binding.also_needs))
    return watch.halt is None and all(could_permit(it, watch.link, watch.policy) for it in needed)


async def require_offered(guard: Guard, binding: Binding) -> None:
    """Refuse, with the guard's own reason, a tool that no arguments would make permitted."""
    watch, call = guard._state.watch, Action(capability=binding.capability)
    if observes(guard):
        return
    await guard._state.confirm()
    try:
        watch.require_live()
        if not could_permit(binding.capability, watch.link, watch.policy):
            evaluate_action(call, watch.link, watch.policy, now())
    except Refused as error:
        refuse_call(guard, call, error)


def refuse_call(guard: Guard, call: ActionScope, error: Refused) -> NoReturn:
    """Report a refusal for the audit log, and raise it."""
    guard._state.refuse_call(call, error)
    raise error


def observes(guard: Guard) -> bool:
    return guard._state.observes


def has_ended(guard: Guard) -> bool:
    return guard._state.watch.halt is not None


async def until_ended(guard: Guard) -> None:
    with suppress(Refused):
        async with guard._state.watch.cancelling(even_if_by_holder=True):
            await asyncio.Future()


class _ApprovalRequest(AtMostOnceCall):
    """Finds or makes a call's action as a real call does, but returns its id and runs nothing."""

    async def _run_repeatable(self) -> str | None:
        action = await self.earlier.awaiting_approval(self.terms)
        return action.id if action else await self._run_attempts(new_idempotency_key())

    async def _continue_from(self, action: ActionRecord) -> Any:
        if action.state in UNRESERVED and action.link == self.state.link.id:
            return action.id if await self.earlier.is_this_call(action) else None
        return await super()._continue_from(action) if action.state in RETRYABLE else None

    async def _execute(self, action_id: str, terms: ActionTerms) -> None:
        """Release the reservation, which a policy that has just changed made without approval."""
        reason = "the tool never started"
        link = self.state.link.id
        await self.settlements.flush(
            self.settlements.settle(link, action_id, "not_done", reason=reason)
        )


async def _never() -> None:
    raise AssertionError("asking for approval runs no tool")
