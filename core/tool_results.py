"""Tool results that report a failure instead of raising it."""

from collections.abc import Mapping
from typing import Any

from .mcp_results import is_error

_ERRORS = ("error", "error_message")
_FLAGS = ("success", "ok")
_FAILED = ("error", "failed", "failure")
_ONLY_AN_ERROR = {*_ERRORS, *_FLAGS, "status", "message", "detail", "reason", "code", "error_code"}
_EXIT_CODES = ("exit_code", "returncode", "return_code")


def reports_error(result: object, arguments: Mapping[str, Any], read_only: bool) -> bool:
    """True for an MCP error, or a mapping such as `{"error": …}` or `{"status": "error"}`."""
    if is_error(result):
        return True
    if not isinstance(result, Mapping):
        return False

    def said(name: str) -> Any:
        return None if _was_given(name, result.get(name), arguments) else result.get(name)

    # Beside an exit code of 0, `error` is what the program wrote to its standard error.
    has_error = any(map(said, _ERRORS)) and all(result.get(it) != 0 for it in _EXIT_CODES)
    status = str(said("status")).casefold()
    if read_only:  # the record of a job that failed is an ordinary thing to read
        return result.keys() <= _ONLY_AN_ERROR and (has_error or status == "error")
    return has_error or status in _FAILED or any(said(flag) is False for flag in _FLAGS)


def _was_given(name: str, value: Any, arguments: Mapping[str, Any]) -> bool:
    """A tool that is told to set `status` to "failed" returns that when it succeeds."""
    return any(
        _was_given(name, value, given)
        if isinstance(given, Mapping)
        else key in (name, f"new_{name}") and type(given) is type(value) and given == value
        for key, given in arguments.items()
    )
