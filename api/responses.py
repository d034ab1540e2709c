"""Turning models into responses, and every error into RFC 9457 problem details."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from temporalio.service import RPCError

from ..core.authority.refusals import GUARD_ONLY_CODES, Code, Refusal, Refused, refuse, refuse_input
from ..core.base import limits
from ..core.base.errors import InvalidInput
from ..core.base.model import Frozen, explain
from ..core.protocol.outcomes import Outcome
from ..core.views.replies import Problem
from ..ledger import LedgerError
from ..monitoring import metrics
from .rate import RateLimited

PROBLEM_JSON = "application/problem+json"
NOT_APPLIED = {"Handoff-Applied": "no"}
"""Tells a client that this request changed nothing, which a 503 alone does not."""

ProblemRenderer = Callable[[Request, Problem], Awaitable[Response | None]]
"""Renders a problem in a form other than JSON, or returns None to leave it as JSON."""

_log = logging.getLogger(__name__)
_CODES: dict[int, tuple[Code, ...]] = {
    400: (Code.MALFORMED, Code.BAD_ATTACHMENT, Code.COMMAND_EXPIRED, Code.VALID_TOO_LONG),
    401: (Code.UNAUTHENTICATED, Code.UNKNOWN_SIGNER, Code.BAD_SIGNATURE),
    403: (
        *(Code.NOT_ALLOWED, Code.WRONG_RECEIVER, Code.NO_GRANT, Code.REVOKED),
        *(Code.WEAK_KEY, Code.UNATTESTED),
        *(Code.EXCEEDS_AUTHORITY, Code.EXCEEDS_BUDGET, Code.DENIED, Code.OVER_RATE, Code.VETOED),
    ),
    404: (Code.NOT_FOUND,),
    410: (Code.ERASED,),
    413: (Code.TOO_LARGE,),
    422: (Code.UNKNOWN_IDENTITY,),
    429: (Code.RATE_LIMITED,),
    503: (Code.UNAVAILABLE,),
}
_STATUSES = {code.value: status for status, codes in _CODES.items() for code in codes}
_CONFLICT = 409  # every other refusal conflicts with the current state


def reply(model: Frozen, status: int = 200, **headers: str) -> Response:
    media_type = PROBLEM_JSON if isinstance(model, Problem) else "application/json"
    headers = {"Cache-Control": "no-store", **_retry_header(status), **headers}
    return Response(model.text(), status, headers, media_type)


def _retry_header(status: int, seconds: int = 0) -> dict[str, str]:
    return {"Retry-After": str(seconds or 1)} if status in (429, 503) else {}


def problem(refusal: Refusal, outcomes: tuple[Outcome, ...] = (), status: int = 0) -> Problem:
    status = status or _STATUSES.get(refusal.code, _CONFLICT)
    return Problem(
        **{name: getattr(refusal, name) for name in Refusal.model_fields},  # it may be a Problem
        type="about:blank",
        title=HTTPStatus(status).phrase,
        status=status,
        outcomes=outcomes,
    )


def reply_problem(details: Problem, retry_after: int = 0, **headers: str) -> Response:
    metrics.REFUSALS.labels(details.code).inc()
    if details.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return reply(details, details.status, **headers, **_retry_header(details.status, retry_after))


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return OpenAPI responses for these statuses, and for those that any route can return."""
    content = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    conflicts = [code for code in Code if code not in (*_STATUSES, *GUARD_ONLY_CODES)]
    return {
        status: {
            "description": "Refused: " + ", ".join(_CODES.get(status, conflicts)),
            "content": content,
        }
        for status in sorted({400, 401, 403, 429, 503, *statuses})
    }


async def read_body(request: Request, limit: int = limits.REQUEST_BYTES) -> bytes:
    """Read the raw body, no further than the limit. `core` parses it strictly."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        limits.within_bytes("the request", int(declared[:20]), limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        limits.within_bytes("the request", len(body), limit)
    return bytes(body)


class _NothingDecided(LedgerError):
    """The ledger failed before the commands were committed or sent to Temporal."""


@contextmanager
def before_deciding() -> Iterator[None]:
    """If the ledger fails in the enclosed steps, tell the sender that nothing applied."""
    try:
        yield
    except LedgerError as error:
        raise _NothingDecided(str(error)) from error


def handle_errors(app: FastAPI, render: ProblemRenderer | None = None) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        details = _problem_of(error)
        retry_after = error.retry_after if isinstance(error, RateLimited) else 0
        if render and (page := await render(request, details)):
            page.headers.update(_retry_header(page.status_code, retry_after))
            return page
        headers = NOT_APPLIED if isinstance(error, _NothingDecided) else {}
        return reply_problem(details, retry_after, **headers)

    expected = (Refused, InvalidInput, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*expected, LedgerError, RPCError):
        app.add_exception_handler(kind, handle)


def _problem_of(error: Exception) -> Problem:
    match error:
        case Refused():
            return problem(error.refusal)
        case RequestValidationError():
            return _problem_of(InvalidInput(explain(error.errors()[0])[1]))
        case ClientDisconnect():
            return _problem_of(InvalidInput("the request was cut short"))
        case InvalidInput():
            return _problem_of(refuse_input(error))
        case HTTPException():
            advice = "See /openapi.json. A client's HANDOFF_URL has no /v1 at its end."
            refused = refuse(Code.NOT_FOUND, "no route takes this method and path", advice)
            return problem(refused.refusal, status=error.status_code)
    part = "the ledger" if isinstance(error, LedgerError) else "Temporal"
    _log.warning("Cannot reach %s: %s", part, error)
    advice = "Send the same request again; it applies at most once."
    refused = refuse(Code.UNAVAILABLE, f"the service cannot reach {part}", advice)
    return problem(refused.refusal)
