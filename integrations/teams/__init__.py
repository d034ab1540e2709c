"""The code that the agent framework adapters share. See docs/how-to/agent-frameworks.md.

- `loop`: runs the agents and their handoffs, with `resuming` for locks and paused runs.
- `file`: the team file. `conversations`: a framework-neutral view of a conversation.
- `tools`, `intercept`, `inventory`: check every tool call, and find misnamed bindings.
"""

from .loop import BaseTeam, Paused

__all__ = ["BaseTeam", "Paused"]
