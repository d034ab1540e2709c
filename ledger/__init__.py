"""The SQL database: the permanent record, and the tables that queries read.

db, migrations: connections, tables, locks and schema upgrades.
write, read: committing commands; queries filtered by what the caller may see.
export: bundles and statements of any size.
lookups: single rows by key, and the decision context.
auth: sessions, logins, invitations and salts.
audit_log, outbox, backlog: the Merkle log, jobs for the worker, and what is still pending.
feed: following the log, to wake only those whom an event concerns.
pending: copies of undecided commands and undelivered notices.
destinations, sandboxes: where notices go; temporary tenants.
"""

from .db.database import Ledger, LedgerError

__all__ = ["Ledger", "LedgerError"]
