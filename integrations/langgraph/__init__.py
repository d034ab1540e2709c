"""Signed handoffs for LangChain and LangGraph agents. See docs/how-to/agent-frameworks.md.

- `middleware`: an agent's model requests and tool calls. `messages` reads its conversations.
- `tools`, `metering`: the check of each tool call, and the count of each model request, also in an
  agent that has no middleware. LangChain passes none on, so `tools` wraps `BaseTool` on its class.
"""

from ..teams import Paused
from .middleware import Handoffs, SignedHandoffs
from .team import Team

__all__ = ["Handoffs", "Paused", "SignedHandoffs", "Team"]
