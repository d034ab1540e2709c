"""The errors that come from bad input or bad evidence. `refusals` has the service's "no"."""


class HandoffError(Exception):
    """The base of every error that Handoff Workbench raises on purpose."""


class InvalidInput(HandoffError, ValueError):
    """A file, argument or message cannot be read. The text names the cause and the mend."""


class TooLarge(InvalidInput):
    """Input is past one of the stated limits."""


class NotVerified(HandoffError):
    """A signature, digest or record is not what it claims to be."""
