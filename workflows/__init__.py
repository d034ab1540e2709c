"""The handoff's story in Temporal: signals, timers and retries. The rules are in `core`."""

from .handoff import HandoffWorkflow
from .payloads import DATA_CONVERTER
from .signals import nudge, send_signal

__all__ = ["DATA_CONVERTER", "HandoffWorkflow", "nudge", "send_signal"]
