"""What the adapters for agent frameworks share. See docs/how-to/agent-frameworks.md."""

from .loop import BaseTeam, Paused

__all__ = ["BaseTeam", "Paused"]
