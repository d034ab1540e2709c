"""The Temporal worker, and the loops that follow the ledger."""

from .dispatcher import Follower
from .reconciler import Reconciler
from .sequencer import Sequencer
from .upgrade import upgrading
from .worker import (
    build_notifier,
    build_worker,
    missing_search_attributes,
    register_search_attributes,
)

__all__ = [
    "Follower",
    "Reconciler",
    "Sequencer",
    "build_notifier",
    "build_worker",
    "missing_search_attributes",
    "register_search_attributes",
    "upgrading",
]
