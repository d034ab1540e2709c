"""Signed handoffs for the OpenAI Agents SDK. See docs/how-to/agent-frameworks.md.

The SDK has no plugins, and passes neither hooks nor a run's config to every nested run. So this
wraps four public methods on their classes: `get_all_tools` and `call_tool` in `tools`, and a
model's `get_response` and `stream_response` in `models`. `items` reads its conversations.
"""

from ..teams import Paused
from .handoffs import SignedHandoffs
from .team import Team

__all__ = ["Paused", "SignedHandoffs", "Team"]
