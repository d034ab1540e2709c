"""Database plumbing.

database, dialects, statements: transactions, connections and precompiled SQL.
tables, locks: the schema, and PostgreSQL's lock order.
wakeups, relay: notifying waiters of a commit, in this process and in others.
copying, scrubbing: moving a ledger; removing erased data from SQLite's files.
"""
