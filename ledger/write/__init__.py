"""The ledger/write package."""
