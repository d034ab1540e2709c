"""The Temporal worker, and the loop that follows the ledger."""

from .follower import Follower
from .worker import build_worker, register_search_attributes

__all__ = ["Follower", "build_worker", "register_search_attributes"]
