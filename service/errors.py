"""The error raised when the service cannot run."""

from ..core.base.errors import HandoffError


class CannotRun(HandoffError):
    """Something that the service needs is missing or in use. The message says what to do."""
