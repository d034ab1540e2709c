"""Signed handoffs for Pydantic AI. See docs/how-to/agent-frameworks.md.

- `capability`: an agent's runs and model requests. `messages` reads its conversations.
- `toolset`: its tool calls.
"""

from ..teams import Paused
from .capability import SignedHandoffs

__all__ = ["Paused", "SignedHandoffs"]
