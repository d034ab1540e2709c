"""All that a handoff's workflow does to the outside world."""

from .engine import Engine
from .ledger import LedgerActivities

__all__ = ["Engine", "LedgerActivities"]
