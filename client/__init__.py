"""The Python client. What `__all__` names is the public interface. See docs/client.md."""

from ..core.errors import HandoffError, InvalidInput, NotVerified
from ..core.lifecycle import State
from ..core.refusals import Refused
from .authority import Authority
from .blocking import BlockingClient, BlockingHandoff, BlockingTask
from .client import Client
from .errors import Unfinished, Unreachable
from .handoff import Handoff, Result
from .task import Task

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
