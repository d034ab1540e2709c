"""Why a service does not run."""

from ..core.base.errors import HandoffError


class CannotRun(HandoffError):
    """Something that the service needs is missing or taken. The text says what to do."""
