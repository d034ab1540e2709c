"""Guard functions for proxies and adapters, whose tools are not decorated Python functions."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from ...core.authority import Action, ActionScope
from ...core.authority.check import rules_for
from ...core.authority.refusals import Refused
from ...core.rules.actions import could_permit, evaluate_action
from ...core.tools.bindings import Binding
from ...core.tools.schemas import Schema, non_empty, normalize_arguments
from .._transport.signer import now
from .at_most_once import Tool
from .deliveries import delivery as delivery
from .guard import Guard, run_async
from .symlinks import LOCAL_FOLDERS, Folders


def checked_arguments(
    guard: Guard, binding: Binding, given: Mapping[str, Any], schema: Schema
) -> dict[str, Any]:
    """Return the arguments to check and forward: those given, plus defaults that a check reads."""
    rules = rules_for(guard._state.link.authority, binding.capability)
    conditions = {(name,) for rule in rules for name in rule.arguments}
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
) -> Any:
    """Guard one call, as `guarded` does. `arguments` are the JSON values that `run` will use.

    `with_defaults` are the arguments with every default filled in, for recognising equal calls.
    """
    bind = partial(binding.call, arguments, tool, with_defaults=with_defaults)
    call = Tool(run=run, bind=bind, folders=folders)
    return await run_async(guard._state, binding.capability, call)


def set_approval_timeout(guard: Guard, seconds: float) -> None:
    """Make later calls raise `Pending` when they have waited this long for approval."""
    guard._state.approval_timeout = seconds


def is_offered(guard: Guard, binding: Binding) -> bool:
    """Return whether some call of the tool could be permitted."""
    watch = guard._state.watch
    return watch.halt is None and could_permit(binding.capability, watch.link, watch.policy)


def require_offered(guard: Guard, binding: Binding) -> None:
    """Refuse, with the guard's own reason, a tool that no arguments would make permitted."""
    watch, call = guard._state.watch, Action(capability=binding.capability)
    try:
        watch.require_live()
        if not is_offered(guard, binding):
            evaluate_action(call, watch.link, watch.policy, now())
    except Refused as error:
        refuse_call(guard, call, error)


def refuse_call(guard: Guard, call: ActionScope, error: Refused) -> NoReturn:
    """Report a refusal for the audit log, and raise it."""
    guard._state.refuse_call(call, error)
    raise error


def has_ended(guard: Guard) -> bool:
    return guard._state.watch.halt is not None


async def until_ended(guard: Guard) -> None:
    with suppress(Refused):
        async with guard._state.watch.cancelling(even_if_by_holder=True):
            await asyncio.Future()
