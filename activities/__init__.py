"""Temporal activities: all of the I/O that the workflows do.

ledger, intake, results: a handoff's activities, their input, and what they return.
inspection, schema_pool, schema_check, opa: slow checks, made before the lock.
delivery, messages: sending and formatting notices.
reporting: a log line and a span for each step.
"""

from .ledger import LedgerActivities
from .opa import OpaClient

__all__ = ["LedgerActivities", "OpaClient"]
