"""What the API reads. Each function takes a `Reader`, and shows only what that one may see."""

from . import actions, audit, bundles, chains, contexts, exports, handoffs, inbox, registry, work
from .reader import Paging, Reader

__all__ = [
    "Paging",
    "Reader",
    "actions",
    "audit",
    "bundles",
    "chains",
    "contexts",
    "exports",
    "handoffs",
    "inbox",
    "registry",
    "work",
]
