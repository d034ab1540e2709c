"""The Python client. `__all__` is the public interface. See docs/how-to/python-client.md.

- `client`, `handoff`, `action`: the async classes. `blocking` has their sync versions.
- `commands`: pure functions that build commands. The web UI uses them too.
- `sender`, `lookups`, `acceptance`, `opening`: the steps behind the longer methods.
- `session`, `remote`: the state of one client, and of one handoff.
- `documents`, `values`, `errors`: YAML and JSON files, Python values as JSON, and exceptions.
- `guard`: checking tool calls. `_admin`, `_local`, `_transport`: audits, files and HTTP.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Action",
    "AlreadyDone",
    "Audit",
    "Authority",
    "Binding",
    "BlockingAction",
    "BlockingClient",
    "BlockingGuard",
    "BlockingHandoff",
    "BlockingTask",
    "Client",
    "Expectations",
    "Guard",
    "Handoff",
    "HandoffError",
    "InvalidInput",
    "Invited",
    "NeedsRework",
    "NotVerified",
    "NothingHappened",
    "OutcomeUnknown",
    "Policy",
    "PublicKey",
    "Refused",
    "Result",
    "SigningKey",
    "State",
    "Task",
    "Template",
    "Unfinished",
    "Unreachable",
    "guarded",
    "join",
]

if TYPE_CHECKING:
    from ..core.authority.refusals import Refused
    from ..core.base.errors import HandoffError, InvalidInput, NotVerified
    from ..core.crypto.keys import PublicKey, SigningKey
    from ..core.state.lifecycle import State
    from ._admin.evidence import Audit
    from ._local.joining import join
    from .action import Action
    from .blocking import (
        BlockingAction,
        BlockingClient,
        BlockingGuard,
        BlockingHandoff,
        BlockingTask,
    )
    from .client import Client, Invited
    from .documents import Authority, Binding, Expectations, Policy, Template
    from .errors import NeedsRework, NothingHappened, OutcomeUnknown, Unfinished, Unreachable
    from .guard.decorator import guarded
    from .guard.earlier_actions import AlreadyDone
    from .guard.guard import Guard
    from .handoff import Handoff, Result, Task
else:
    _MODULES = {
        "..core.base.errors": ("HandoffError", "InvalidInput", "NotVerified"),
        "..core.crypto.keys": ("PublicKey", "SigningKey"),
        "._admin.evidence": ("Audit",),
        "..core.state.lifecycle": ("State",),
        "..core.authority.refusals": ("Refused",),
        ".action": ("Action",),
        ".blocking": (
            "BlockingAction",
            "BlockingClient",
            "BlockingGuard",
            "BlockingHandoff",
            "BlockingTask",
        ),
        ".client": ("Client", "Invited"),
        ".documents": ("Authority", "Binding", "Expectations", "Policy", "Template"),
        ".errors": (
            "NeedsRework",
            "NothingHappened",
            "OutcomeUnknown",
            "Unfinished",
            "Unreachable",
        ),
        ".guard.decorator": ("guarded",),
        ".guard.earlier_actions": ("AlreadyDone",),
        ".guard.guard": ("Guard",),
        ".handoff": ("Handoff", "Result", "Task"),
        "._local.joining": ("join",),
    }

    def __getattr__(name: str) -> object:
        """Import on first use, so that offline commands do not wait for an HTTP library."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
