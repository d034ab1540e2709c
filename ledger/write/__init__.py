"""Everything that changes the record. Start at `commit`.

commit: the transactions, which lock, decide and store.
storing, appending, accounts: derived tables, the record itself, and budgets.
waits: whom each handoff or action waits for.
indexing, dependents: the search index, and what a change to an identity affects.
report_rows, refusal_counts: what reports sum.
refusal_log, uploads, erasing: refusals, attachments in transit, and erasure.
"""
