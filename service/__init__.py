"""Assemble and run the service.

settings, bootstrap: configuration, the service's files, and the first run.
components, serving, probes: start the API, the worker and the health endpoints.
connections: closing idle connections before the open files run out.
readiness: whether commands and ledger writes can succeed, and if not, why.
embedded: everything in one process, for `handoff up` and `handoff demo`.
temporal_*: find, start, connect to, check and repair Temporal.
doctor: the checks of `handoff doctor`.
"""
