"""The app's own input filters."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from agents import (
    Handoff,
    HandoffCallItem,
    HandoffInputData,
    HandoffOutputItem,
    RunConfig,
)

from ..teams.runs import current_run


def install() -> None:
    for cls, name in ((Handoff, "input_filter"), (RunConfig, "handoff_input_filter")):
        setattr(cls, name, _wrapped_filter(name))


def _wrapped_filter(name: str) -> property:
    """Wrap a filter when it is read, since no hook is given the run's configuration."""

    def get(self: object) -> Any:
        given, run = vars(self).get(name), current_run()
        return partial(_filter, given) if given and run and not run.turn.observes else given

    return property(get, lambda self, value: vars(self).update({name: value}))


async def _filter(original: Callable[..., Any], data: HandoffInputData) -> Any:
    """Run a filter, and put the handoff back: only that shows which agent wrote what follows."""
    kept = original(data)
    kept = await kept if inspect.isawaitable(kept) else kept
    output = next(it for it in data.new_items if isinstance(it, HandoffOutputItem))
    if not isinstance(kept, HandoffInputData):
        return kept
    calls = (it for it in data.new_items if isinstance(it, HandoffCallItem))
    call = next(it for it in calls if it.raw_item.call_id == output.to_input_item().get("call_id"))
    # With its `id`, a provider rejects a call whose reasoning the filter has removed.
    raw = call.raw_item.model_dump(exclude_unset=True, exclude={"id"})
    both = replace(call, raw_item=call.raw_item.model_validate(raw)), output

    def with_handoff(items: tuple[Any, ...]) -> tuple[Any, ...]:
        if call in items and output in items:
            return items
        return *(it for it in items if it not in (call, output)), *both

    shown = None if kept.input_items is None else with_handoff(kept.input_items)
    return kept.clone(new_items=with_handoff(kept.new_items), input_items=shown)
