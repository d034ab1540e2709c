"""The SQL database: the permanent record, and what lists are read from."""

from .db.database import Ledger, LedgerError

__all__ = ["Ledger", "LedgerError"]
