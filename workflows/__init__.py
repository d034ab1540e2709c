"""The Temporal workflows: signals, timers and retries. The rules are in `core`.

handoff, notice: the two workflows.
signals, commands: sending a signal, and parsing one in the workflow.
retries, display: running activities; what Temporal's UI shows.
payloads, encryption: how values are stored in history.
"""

from .handoff import HandoffWorkflow
from .payloads import DATA_CONVERTER
from .signals import request_review, send_signal

__all__ = ["DATA_CONVERTER", "HandoffWorkflow", "request_review", "send_signal"]
