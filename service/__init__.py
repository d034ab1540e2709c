"""Assemble and run the service.

settings, bootstrap: configuration, the service's files, and the first run.
components, serving, probes: start the API, the worker and the health endpoints.
connections: closing idle connections before the open files run out.
embedded: everything in one process, for `handoff up` and `handoff demo`.
temporal_*: find, start and connect to Temporal. doctor: the checks of `handoff doctor`.
"""
