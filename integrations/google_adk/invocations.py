"""Which turn an invocation belongs to. One task can read the events of several."""

from google.adk.agents.invocation_context import InvocationContext

from ..teams import BaseHandoffs
from ..teams.runs import Run, current_run, required_run
from ..teams.turns import Turn

TURNS: dict[str, Turn] = {}
"""The open turns that the plugin has started, by the id of their invocation."""


def run_of(context: InvocationContext) -> Run | None:
    """Return the invocation's run. With `SignedHandoffs` it must have one."""
    run, turn = current_run(), TURNS.get(context.invocation_id)
    if turn and not (run and run.turn is turn):
        return turn.run
    is_signed = any(isinstance(each, BaseHandoffs) for each in context.plugin_manager.plugins)
    return required_run() if is_signed else run
