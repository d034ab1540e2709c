"""Errors for bad input and bad evidence. Refusals are in `authority/refusals.py`."""


class HandoffError(Exception):
    """The base of every error that Handoff Workbench raises on purpose."""


class InvalidInput(HandoffError, ValueError):
    """A file, argument or message cannot be read. The message gives the cause and the fix."""


class TooLarge(InvalidInput):
    """Input exceeds one of the limits in `limits.py`."""


class NotVerified(HandoffError):
    """A signature, digest or record is not what it claims to be."""
