"""Everything that changes the record. Start at `commit`.

commit: the transactions, which lock, decide and store.
storing, appending, accounts: derived tables, the record itself, and budgets.
refusal_log, uploads, erasing: refusals, attachments in transit, and erasure.
"""
