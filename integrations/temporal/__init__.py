"""Handoffs from workflows of your own. See docs/how-to/temporal-workflows.md."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():  # so that a workflow's file can simply import this
    from .activities import HandoffActivities
    from .children import ChildHandoff, execute_handoff, start_handoff
    from .messages import Finished, Returned

__all__ = [
    "ChildHandoff",
    "Finished",
    "HandoffActivities",
    "Returned",
    "execute_handoff",
    "start_handoff",
]
