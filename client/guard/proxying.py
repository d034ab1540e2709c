"""What a proxy or an adapter needs of a guard, where a tool is no Python function of ours."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from ...core.authority import Action, Footprint
from ...core.authority.check import rules_for
from ...core.authority.refusals import Refused
from ...core.rules.actions import could_permit, ruling_on
from ...core.tools.bindings import Binding
from ...integrations.tool_schemas import Schema, conformed, non_empty
from .._transport.signer import now
from .at_most_once import Tool
from .deliveries import delivery as delivery
from .guard import Guard, run_async
from .symlinks import HERE, Folders


def checked_arguments(
    guard: Guard, binding: Binding, given: Mapping[str, Any], schema: Schema
) -> dict[str, Any]:
    """The arguments to check and forward: those given, and the defaults that a check reads."""
    rules = rules_for(guard._gate.link.authority, binding.capability)
    conditions = {(name,) for rule in rules for name in rule.arguments}
    placeholders = {tuple(path.split(".")) for _, path in binding.named}
    # A binding reads an empty value like a missing one, and sending it could erase a stored value.
    return conformed(given, schema, conditions | non_empty(placeholders, given, schema))


async def run_bound(
    guard: Guard,
    binding: Binding,
    tool: str,
    arguments: Mapping[str, Any],
    run: Callable[[], Awaitable[Any]],
    folders: Folders | None = HERE,
    with_defaults: Mapping[str, Any] | None = None,
) -> Any:
    """As `guarded` does. `arguments` are the JSON values that `run` will use.

    `with_defaults` are the same with every default filled in, to tell which calls are the same.
    """
    bind = partial(binding.call, arguments, tool, with_defaults=with_defaults)
    call = Tool(run=run, bind=bind, folders=folders)
    return await run_async(guard._gate, binding.capability, call)


def set_patience(guard: Guard, seconds: float) -> None:
    """From now on, a call that waits longer for its approval raises `Pending`."""
    guard._gate.patience = seconds


def offers(guard: Guard, binding: Binding) -> bool:
    """Whether some call of that tool could be permitted."""
    watch = guard._gate.watch
    return watch.halt is None and could_permit(binding.capability, watch.link, watch.policy)


def require_offered(guard: Guard, binding: Binding) -> None:
    """Refuse a call for which no arguments would do, with the guard's own reason."""
    watch, call = guard._gate.watch, Action(capability=binding.capability)
    try:
        watch.require_live()
        if not offers(guard, binding):
            ruling_on(call, watch.link, watch.policy, now())
    except Refused as no:
        turn_down(guard, call, no)


def turn_down(guard: Guard, call: Footprint, no: Refused) -> NoReturn:
    """Refuse, and report that for the audit log."""
    guard._gate.turn_down(call, no)
    raise no


def has_ended(guard: Guard) -> bool:
    return guard._gate.watch.halt is not None


async def until_ended(guard: Guard) -> None:
    with suppress(Refused):
        async with guard._gate.watch.cancelling(even_by_its_holder=True):
            await asyncio.Future()
