"""Queries for the API and the web UI. Each takes a `Reader`, and returns only what it may see.

reader, filters, matching: the caller, paging, indexed lists, and search.
handoffs, actions, chains, registry, keys, work, inbox: one kind of resource each.
stuck, blockers, agents: what waits, what blocks one handoff, and what one agent holds.
report: a period's figures and refusals.
previews, review: what a new policy or template would change, and what an approver decides at once.
bundles, audit: signed evidence.
"""

from . import (
    actions,
    agents,
    audit,
    bundles,
    chains,
    handoffs,
    inbox,
    registry,
    stuck,
    work,
)
from .reader import Paging, Reader

__all__ = [
    "Paging",
    "Reader",
    "actions",
    "agents",
    "audit",
    "bundles",
    "chains",
    "handoffs",
    "inbox",
    "registry",
    "stuck",
    "work",
]
