"""The Temporal worker."""

from .worker import build_worker, register_search_attributes

__all__ = ["build_worker", "register_search_attributes"]
