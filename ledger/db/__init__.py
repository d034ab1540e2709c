"""The ledger/db package."""
