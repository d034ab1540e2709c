"""The ledger/auth package."""
