"""The SQL database: the permanent record, and what lists are read from."""

from .commit import Change, Committed, Record
from .database import Ledger, LedgerError

__all__ = ["Change", "Committed", "Ledger", "LedgerError", "Record"]
