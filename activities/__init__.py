"""All that a handoff's workflow does to the outside world."""

from .ledger import LedgerActivities

__all__ = ["LedgerActivities"]
