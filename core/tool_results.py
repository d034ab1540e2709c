"""Tool results that report a failure instead of raising it."""

from collections.abc import Mapping

from .mcp_results import is_error

_FAILED = ("error", "failed", "failure")


def reports_error(result: object) -> bool:
    """True for an MCP error, or a mapping such as `{"error": …}` or `{"status": "error"}`."""
    if is_error(result):
        return True
    return isinstance(result, Mapping) and (
        bool(result.get("error") or result.get("error_message"))
        or str(result.get("status")).casefold() in _FAILED
        or any(result.get(flag) is False for flag in ("success", "ok"))
    )
