"""Limits and fair shares, applied before a request costs a query or a signature check."""

import asyncio
import logging
from contextlib import ExitStack, suppress

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..activities.intake import SMALL_REQUEST_BYTES
from ..core.authority.refusals import Refused
from ..core.protocol.commands.stopping import stops_work
from ..ledger.db.fair_pool import queue_name
from .callers import Caller, Preview, bearer_token
from .queues import READ, Queues
from .rate import RateLimited
from .responses import NOT_APPLIED, problem, reply_problem
from .service import Service
from .streams import leave_queue

_log = logging.getLogger(__name__)
_PROBES = ("/healthz", "/readyz")  # answered from memory, and no flood may fail them
_SIGNED = ("/v1/commands", "/v1/attachments", "/v1/invitations", "/v1/tokens")
_UPLOAD_TIMEOUT = 30  # seconds, for a small body
_REFUSAL_DELAY = 0.1  # seconds, so that a caller who ignores Retry-After cannot spin


class Admission:
    """Middleware. A request is in progress until its response starts, so streams do not count."""

    def __init__(self, app: ASGIApp, service: Service, limit: int) -> None:
        self._app, self._service, self._queues = app, service, Queues(limit)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        preview, receive = await _read_ahead(request)
        caller = await self._service.callers.identify(request, preview, self._service.ledger)
        in_progress = ExitStack()

        async def answer(message: Message) -> None:
            in_progress.close()
            if message.get("status") == 429:
                _log.warning("Turning away a caller over its limit", extra={"about": caller.about})
            await send(message)

        try:
            in_progress = await self._admit(request, caller, preview)
        except Refused as error:
            # Tells the server that it may close this connection first when it runs out of them.
            if on_refusal := scope.get("on_refusal"):
                on_refusal()
            await asyncio.sleep(_REFUSAL_DELAY)
            return await _refusal(request, error)(scope, receive, answer)
        with in_progress:
            leave_queue.set(in_progress.close)
            return await self._app(scope, receive, answer)

    async def _admit(self, request: Request, caller: Caller, preview: Preview) -> ExitStack:
        """Wait for the request's turn, or raise `Refused`. Close the result to give it up."""
        rate, stops = self._service.rate, stops_work(preview.verbs)
        self._require_allowance(request, caller, stops)
        # A slowed caller has one queue, so that it books only a few checks ahead of others.
        kind = "slowed" if rate.is_slowed(caller) else _kind(request, caller, preview)
        with ExitStack() as held:
            place = self._queues.joining(caller.name, kind, is_urgent=stops and caller.is_known)
            held.callback(await held.enter_context(place).start())
            await rate.wait_if_slowed(caller)
            self._require_allowance(request, caller, stops)  # it may have run out meanwhile
            held.enter_context(rate.counting(caller))
            queue_name.set(f"{caller.name} {kind}")
            return held.pop_all()

    def _require_allowance(self, request: Request, caller: Caller, stops: bool) -> None:
        rate = self._service.rate
        if caller.identity and bearer_token(request):  # a browser gets a page that explains
            rate.require_allowance(caller.identity.tenant, caller.identity.signer, stops)
        rate.require_unauthenticated_allowance(caller)


def _kind(request: Request, caller: Caller, preview: Preview) -> str:
    """Name the caller's queue for this request: its verb, its route, or `READ`."""
    if preview.verbs and caller.is_known:
        return preview.verbs[0]
    return str(request.scope["path"]) if _is_signed(request) else READ


def _is_signed(request: Request) -> bool:
    return request.method == "POST" and request.scope["path"] in _SIGNED


async def _read_ahead(request: Request) -> tuple[Preview, Receive]:
    """Preview a small signed body. Also return a `receive` from which the route can read it."""
    length = request.headers.get("content-length", "")
    if not (_is_signed(request) and length.isdecimal() and int(length[:20]) < SMALL_REQUEST_BYTES):
        return Preview(), request.receive
    body = b""  # if it does not arrive, the route refuses it as malformed
    with suppress(ClientDisconnect, TimeoutError):
        async with asyncio.timeout(_UPLOAD_TIMEOUT):
            body = await request.body()
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await request.receive()

    return Preview.of(body), replay


def _refusal(request: Request, error: Refused) -> Response:
    wait = error.retry_after if isinstance(error, RateLimited) else 1
    response = reply_problem(problem(error.refusal), wait, **NOT_APPLIED)
    if "text/html" in request.headers.get("accept", ""):
        text = f"The service is busy: {error.refusal.detail}. Try again in {wait} s."
        return PlainTextResponse(text, response.status_code, {"Retry-After": str(wait)})
    return response
