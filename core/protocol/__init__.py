"""The messages that clients and the service exchange, and that the ledger stores.

packet: a handoff's terms.
commands, batch, outcomes: signed commands, the requests that carry them, and their results.
events: what the ledger records.
watching: what a client asks to watch on a stream.
authentication, tokens, logins: signature checks, read tokens and single sign-on.
"""
