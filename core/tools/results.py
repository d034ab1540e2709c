"""Tool results that report a failure instead of raising it."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from ..base.encoding import parse_json
from ..base.errors import InvalidInput
from .mcp_results import answers_in, is_error

_ERRORS = ("error", "error_message", "errorMessage", "Error")
_FLAGS = ("success", "ok")
_FAILED = ("error", "failed", "failure")
_ONLY_AN_ERROR = {*_ERRORS, *_FLAGS, "status", "message", "detail", "reason", "code", "error_code"}
_BESIDE_ERRORS = {"errors", "extensions", "message"}
_EXIT_CODES = ("exit_code", "returncode", "return_code")


def reports_error(result: object, arguments: Mapping[str, Any], read_only: bool) -> bool:
    """True for an MCP error, or fields such as `{"error": …}` or `{"status": "error"}`."""
    if is_error(result):
        return True
    if not read_only and _is_a_failure(result, arguments):
        return True
    # Many MCP servers answer "Error: …" without the flag. A file that was read may say that too.
    if not read_only and any(reports_error(it, arguments, False) for it in answers_in(result)):
        return True
    fields = _fields(result)

    def said(name: str) -> Any:
        value = fields.get(name)
        is_measured = isinstance(value, float) or hasattr(value, "__array__")  # a fit's error
        return None if is_measured or _was_given(name, value, arguments) else value

    # Beside an exit code of 0, `error` is what the program wrote to its standard error.
    has_error = any(map(said, _ERRORS)) and all(fields.get(it) != 0 for it in _EXIT_CODES)
    status = str(said("status")).casefold()
    if read_only:  # the record of a job that failed is an ordinary thing to read
        return fields.keys() <= _ONLY_AN_ERROR and (has_error or status == "error")
    # Beside data, as in GraphQL or a bulk import, `errors` lists only the parts that failed.
    rest = (value for name, value in fields.items() if name not in _BESIDE_ERRORS)
    if said("errors") and all(value is None for value in rest):
        return True
    return has_error or status in _FAILED or any(said(flag) is False for flag in _FLAGS)


def _is_a_failure(result: object, arguments: Mapping[str, Any]) -> bool:
    """An exception, an HTTP client's response with an error status, or an error message."""
    if isinstance(result, str):
        return result[:6].casefold() == "error:" and result not in arguments.values()
    status = getattr(result, "status_code", None) if hasattr(result, "raise_for_status") else None
    return isinstance(result, Exception) or (isinstance(status, int) and status >= 400)


def _fields(result: object) -> Mapping[Any, Any]:
    """Those of a mapping, a model, a dataclass, or a JSON object in a text."""
    if isinstance(result, str) and result.startswith("{"):
        with suppress(InvalidInput):
            result = parse_json(result)
    if isinstance(result, BaseModel):
        return dict(iter(result))
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return {it.name: getattr(result, it.name, None) for it in dataclasses.fields(result)}
    return result if isinstance(result, Mapping) else {}


def _was_given(name: str, value: Any, arguments: Mapping[str, Any]) -> bool:
    """A tool that is told to set `status` to "failed" returns that when it succeeds."""
    return any(
        _was_given(name, value, given)
        if isinstance(given, Mapping)
        else key in (name, f"new_{name}") and type(given) is type(value) and given == value
        for key, given in arguments.items()
    )
