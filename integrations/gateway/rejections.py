"""Tell a request that an upstream rejected from one that may have run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2
from mcp import MCPError
from mcp.types import INVALID_PARAMS

from ...core.tools.results import is_about_the_result, was_rejected

_REJECTED_STATUSES = (400, 401, 402, 403, 404, 405, 406, 407, 413, 415, 422, 429, 431)
_NEEDS_A_NEW_CONNECTION = (400, 401, 403, 404)  # expired credentials, or a lost session
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_BODY_BYTES = 4096
_RESPONSES: ContextVar[list[httpx2.Response]] = ContextVar("responses")


@dataclass(frozen=True)
class Rejection:
    how: str
    """Completes "The server ..."."""
    detail: str = ""
    """The upstream's own message, which may contain a credential."""
    reconnect: bool = False


@contextmanager
def http_responses() -> Iterator[list[httpx2.Response]]:
    """Collect this task's HTTP responses, since the MCP SDK reports every status as -32603."""
    token = _RESPONSES.set(responses := list[httpx2.Response]())
    try:
        yield responses
    finally:
        _RESPONSES.reset(token)


async def record_response(response: httpx2.Response) -> None:
    """Record a response. This httpx hook works since the SDK sends in its caller's context."""
    if response.request.method != "POST" or (responses := _RESPONSES.get(None)) is None:
        return
    responses.append(response)
    size = response.headers.get("Content-Length", "")
    if response.is_client_error and size.isdecimal() and int(size) <= _BODY_BYTES:
        await response.aread()


def classify_error(error: BaseException, responses: list[httpx2.Response]) -> Rejection | None:
    """Return a rejection only if it is certain that the request had no effect."""
    if any(each.is_server_error for each in responses):
        return None
    if isinstance(error, MCPError):
        if is_about_the_result(error.message) or _is_any_validation_error(error):
            return None
        if error.code == INVALID_PARAMS or was_rejected(error.message):
            data = f" {error.data}" if error.data else ""
            return Rejection("rejected the call as invalid", error.message + data)
    if any(each.is_success for each in responses):
        return None  # the upstream accepted the call, and failed later
    if responses:
        return http_rejection(responses[-1])
    if isinstance(error.__cause__, _NEVER_CONNECTED):
        return Rejection("cannot be reached", reconnect=True)
    return None


def http_rejection(response: httpx2.Response) -> Rejection | None:
    if (status := response.status_code) not in _REJECTED_STATUSES:
        return None
    how, detail = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}", ""
    if (wait := response.headers.get("Retry-After", "")).isdecimal():
        how += f", and asks to wait {wait[:9]} seconds"
    with suppress(httpx2.ResponseNotRead):
        detail = response.text
    return Rejection(how, detail, status in _NEEDS_A_NEW_CONNECTION)


def _is_any_validation_error(error: MCPError) -> bool:
    """Match what the Python SDK sends for any pydantic error, even after the tool has run."""
    return (error.message, error.data) == ("Invalid request parameters", "")
