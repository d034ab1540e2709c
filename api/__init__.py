"""The HTTP API: it forwards signed commands as signals, and reads from the ledger.

app, service, routes, health: the application, its dependencies, the endpoints and the probes.
admission, callers, queues, rate, streams: who is served when, and the limits. auth: read tokens.
dry_run, signalling, results, erasing: the steps of a write.
exporting: long reads in short steps, and their downloads.
queries, responses: query strings, replies and errors.
openapi: the OpenAPI document, whose examples are in examples.json.
tenants: bootstrapping a tenant.
"""

from .app import build_app
from .service import Service

__all__ = ["Service", "build_app"]
