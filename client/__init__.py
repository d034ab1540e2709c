"""The Python client. What `__all__` names is the public interface. See docs/client.md."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Authority",
    "BlockingClient",
    "BlockingHandoff",
    "BlockingTask",
    "Client",
    "Handoff",
    "HandoffError",
    "InvalidInput",
    "NotVerified",
    "Refused",
    "Result",
    "State",
    "Task",
    "Unfinished",
    "Unreachable",
]

if TYPE_CHECKING:
    from ..core.errors import HandoffError, InvalidInput, NotVerified
    from ..core.lifecycle import State
    from ..core.refusals import Refused
    from .authority import Authority
    from .blocking import BlockingClient, BlockingHandoff, BlockingTask
    from .client import Client
    from .errors import Unfinished, Unreachable
    from .handoff import Handoff, Result
    from .task import Task
else:
    _MODULES = {
        "..core.errors": ("HandoffError", "InvalidInput", "NotVerified"),
        "..core.lifecycle": ("State",),
        "..core.refusals": ("Refused",),
        ".authority": ("Authority",),
        ".blocking": ("BlockingClient", "BlockingHandoff", "BlockingTask"),
        ".client": ("Client",),
        ".errors": ("Unfinished", "Unreachable"),
        ".handoff": ("Handoff", "Result"),
        ".task": ("Task",),
    }

    def __getattr__(name: str) -> object:
        """Import on first use, so that offline commands do not wait for an HTTP library."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
