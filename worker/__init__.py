"""The Temporal workers (`worker`), and the background loops that run beside them.

dispatcher: runs the outbox's jobs, and the deadlines of grants and actions.
sequencer: adds committed events to the audit log.
reconciler, upgrade: restart workflows that are lost, or that an old release began.
heartbeat: shows that a worker is running.
"""

from .dispatcher import Dispatcher
from .reconciler import Reconciler
from .sequencer import Sequencer
from .upgrade import upgrading
from .worker import (
    build_notifier,
    build_worker,
    register_search_attributes,
)

__all__ = [
    "Dispatcher",
    "Reconciler",
    "Sequencer",
    "build_notifier",
    "build_worker",
    "register_search_attributes",
    "upgrading",
]
