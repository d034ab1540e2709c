"""Database plumbing.

database, dialects, statements, fair_pool: transactions, connections, precompiled SQL and threads.
tables, locks: the schema, and PostgreSQL's lock order.
wakeups, relay: notifying waiters of a commit, in this process and in others.
copying, scrubbing: moving a ledger; removing erased data from SQLite's files.
"""
