"""Limits and fair shares, applied before a request costs a query or a signature check."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..activities.intake import SMALL_REQUEST_BYTES
from ..core.authority.refusals import Code, Refused, refuse
from ..core.base import limits
from ..ledger.db.fair_pool import queue_name
from .callers import Caller, Preview, bearer_token
from .rate import RateLimited, stops_work
from .responses import NOT_APPLIED, problem, reply_problem
from .service import Service
from .streams import ending_turn
from .turns import Turns, too_many_at_once

_SIGNED = ("/v1/commands", "/v1/attachments", "/v1/invitations", "/v1/tokens")
_UPLOAD_TIMEOUT = 30  # seconds, for a small body
_DELAY = 1  # seconds, before refusing a caller that ignores Retry-After
_LEAST_FOR_ONE_CALLER = 64
_STOPS_OVER_THE_LIMIT = 4  # for each caller, so that nobody can take another's
_LOWEST_PRIORITY = "u=7"  # RFC 9218. A client sends it while it has a backlog of its own.


class Admission:
    """Middleware. A request is in progress until its response starts, so streams do not count."""

    def __init__(self, app: ASGIApp, service: Service, limit: int) -> None:
        self._app, self._service, self._limit = app, service, limit
        self._turns = Turns()
        self._in_progress, self._total = Counter[tuple[str, bool]](), 0
        self._refused, self._delayed = (0, Counter[str]()), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await self._app(scope, receive, send)
        request, preview = Request(scope, receive), Preview()
        if _is_small_and_signed(request):
            body = b""  # if it does not arrive, the route refuses it as malformed
            with suppress(ClientDisconnect, TimeoutError):
                async with asyncio.timeout(_UPLOAD_TIMEOUT):
                    body = await request.body()
            preview, receive = Preview.of(body), _replaying(body, receive)
        caller = await self._service.callers.identify(request, preview, self._service.ledger)
        if scope["path"] == "/readyz":  # a flood from the prober's address must not fail it
            caller = Caller(f"{caller.address} probe")

        with ExitStack() as whole, ExitStack() as until_answered:
            try:
                self._require_allowance(request, caller, preview)
                until_answered.callback(self._enter(caller, stops_work(preview.verbs)))
                whole.callback(end_turn := await self._take_turn(request, caller, preview))
                if self._service.rate.is_slowed(caller):
                    await asyncio.sleep(self._service.rate.next_check_in(caller.address))
                self._require_allowance(request, caller, preview)  # it may have run out meanwhile
            except Refused as error:
                until_answered.close()
                whole.close()
                return await (await self._refusal(request, caller, error))(scope, receive, send)
            ending_turn.set(end_turn)
            if scope["path"] != "/readyz":
                until_answered.enter_context(self._service.rate.counting(caller))

            async def answer(message: Message) -> None:
                if message["type"] == "http.response.start":
                    until_answered.close()
                    if message["status"] != 202:  # a command that is still in Temporal keeps it
                        end_turn()
                await send(message)

            return await self._app(scope, receive, answer)

    def _require_allowance(self, request: Request, caller: Caller, preview: Preview) -> None:
        rate, stops = self._service.rate, stops_work(preview.verbs)
        if caller.identity and bearer_token(request):  # a browser gets a page that explains
            rate.require_allowance(caller.identity.tenant, caller.identity.signer, stops)
        rate.require_unauthenticated_allowance(caller)

    def _enter(self, caller: Caller, stops: bool) -> Callable[[], None]:
        """Count a request as in progress, and return the function that ends that."""
        name = (caller.name, stops)
        has_room_kept = (
            stops and caller.is_known and self._in_progress[name] < _STOPS_OVER_THE_LIMIT
        )
        if self._total >= self._limit and not has_room_kept:
            detail = "the service has too many requests in flight"
            raise refuse(Code.UNAVAILABLE, detail, "Try again.")
        if self._in_progress[name] >= max(self._limit // 4, _LEAST_FOR_ONE_CALLER):
            raise too_many_at_once()
        self._in_progress[name] += 1
        self._total += 1

        def leave() -> None:
            self._in_progress[name] -= 1
            self._total -= 1
            if not self._in_progress[name]:
                del self._in_progress[name]

        return leave

    async def _take_turn(
        self, request: Request, caller: Caller, preview: Preview
    ) -> Callable[[], None]:
        path = request.scope["path"]
        kind = path if request.method == "POST" and path in _SIGNED else "read"
        if preview.verbs and caller.is_known:
            kind = preview.verbs[0]
        queue_name.set(f"{caller.name} {kind}")
        if caller.identity and path.startswith("/v1/commands/"):  # a long poll mostly sleeps
            return lambda: None
        if caller.identity and stops_work(preview.verbs):
            self._turns.make_room_for_stopping()
        if self._service.rate.is_slowed(caller):
            return await self._turns.take(caller.name, "slowed", is_backlog=True)
        is_backlog = request.headers.get("priority") == _LOWEST_PRIORITY
        return await self._turns.take(caller.name, kind, is_backlog)

    async def _refusal(self, request: Request, caller: Caller, error: Refused) -> Response:
        """Answer at once, or a second late if the caller keeps asking, so that it cannot spin."""
        if self._refused[0] != (second := int(time.monotonic())):
            self._refused = (second, Counter())
        self._refused[1][caller.name] += 1
        if self._refused[1][caller.name] > limits.BURST and self._delayed < self._limit:
            self._delayed += 1
            try:
                await asyncio.sleep(_DELAY)
            finally:
                self._delayed -= 1
        wait = error.retry_after if isinstance(error, RateLimited) else 1
        response = reply_problem(problem(error.refusal), wait, **NOT_APPLIED)
        if "text/html" in request.headers.get("accept", ""):
            text = f"The service is busy: {error.refusal.detail}. Try again in {wait} s."
            return PlainTextResponse(text, response.status_code, {"Retry-After": str(wait)})
        return response


def _is_small_and_signed(request: Request) -> bool:
    length = request.headers.get("content-length", "")
    is_small = length.isdecimal() and int(length[:20]) < SMALL_REQUEST_BYTES
    return is_small and request.method == "POST" and request.scope["path"] in _SIGNED


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
