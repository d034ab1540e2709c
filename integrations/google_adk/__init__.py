"""Signed handoffs for Google's Agent Development Kit. See docs/how-to/agent-frameworks.md.

- `plugin`: model requests, and turns. `contents` reads ADK's conversations.
- `tools`: tool calls. A plugin cannot wrap one, so this wraps `BaseTool.run_async` on its class.
- `private`: what ADK has no public way to do.
"""

from ..teams import Paused
from .plugin import SignedHandoffs
from .team import Team

__all__ = ["Paused", "SignedHandoffs", "Team"]
