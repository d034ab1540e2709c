"""All that a handoff's workflow does to the outside world."""

from .ledger import LedgerActivities
from .opa import Engine

__all__ = ["Engine", "LedgerActivities"]
