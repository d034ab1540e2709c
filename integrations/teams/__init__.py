"""What the adapters for agent frameworks share. See docs/frameworks.md."""

from .loop import BaseTeam, Paused

__all__ = ["BaseTeam", "Paused"]
