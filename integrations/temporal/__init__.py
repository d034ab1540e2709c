"""Send handoffs from your own Temporal workflows. See docs/how-to/temporal-workflows.md.

`children` is the workflow code, `activities` signs and sends, and `messages` has their payloads.
"""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():  # so that workflow modules can import this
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
