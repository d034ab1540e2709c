"""What the adapters for agent frameworks share. See docs/frameworks.md."""

from .file import Route, TeamFile
from .loop import BaseTeam, Conversation, Paused

__all__ = ["BaseTeam", "Conversation", "Paused", "Route", "TeamFile"]
