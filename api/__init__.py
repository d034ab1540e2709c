"""The HTTP API: it sends signed commands on as signals, and reads from the ledger."""

from .app import build_app
from .service import Service

__all__ = ["Service", "build_app"]
