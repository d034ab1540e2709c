"""Talking to the service: tokens, safe retries, and waiting on the event stream."""

import asyncio
import json
import random
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from copy import copy
from datetime import timedelta
from typing import Any, TypeVar

import httpx2
from pydantic import ValidationError

from ...core.authority.refusals import Refused
from ...core.base.encoding import from_base64
from ...core.base.errors import InvalidInput
from ...core.base.ids import LOOPBACK_HOSTS
from ...core.base.model import Frozen, readable_errors
from ...core.base.text import quoted, visible
from ...core.protocol.batch import (
    Request,
    SignedCommand,
    parse_request,
    require_no_secrets,
    require_within_limits,
)
from ...core.protocol.commands.stopping import stops_work
from ...core.protocol.outcomes import Outcome
from ...core.protocol.watching import Watchlist
from ...core.views.replies import Outcomes, Page, Problem, Token, Updates
from ..errors import Unreachable, Unsent
from .clock import awake
from .signer import Signer, UnconfirmedCalls, now
from .streams import SharedStreams
from .turns import TOKEN, Turns

M = TypeVar("M", bound=Frozen)
OnAccepted = Callable[[Request, Outcomes | Problem, "Connection"], Awaitable[None]]

_COMMANDS = "/v1/commands"
_NOT_IDEMPOTENT = ("create", "grant", "top_up")  # a new idempotency key would apply them twice
_RETRY_STATUSES = (429, 500, 502, 503, 504)
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)
_READ_TIMEOUT = 45  # seconds; the stream sends a comment every 15
_RESEND_AFTER = 15  # seconds; any sooner would only pile up signals
_POLL_SECONDS = 30  # seconds, for one long poll for an outcome
_TOKEN_MARGIN = timedelta(minutes=1)


class Connection:
    def __init__(
        self, url: str, signer: Signer, timeout: float, on_accepted: OnAccepted | None = None
    ) -> None:
        """`on_accepted` is called with each request and its reply, unless all was refused."""
        self.url = _valid_url(url)
        self.signer = signer
        self.timeout = timeout
        self._token: Token | None = None
        self._on_accepted = on_accepted
        self._http = http_client(url)
        self._is_sign_only = False
        self.unconfirmed = UnconfirmedCalls()
        self.waits, self.chains = SharedStreams(self._watch), SharedStreams(self._watch)
        self.turns = Turns(self.url, lambda: self.timeout)

    async def aclose(self) -> None:
        await self._http.aclose()

    def clone(self) -> "Connection":
        """Return a copy with its own sockets, for another event loop."""
        clone = Connection(self.url, self.signer, self.timeout, self._on_accepted)
        clone._token = self._token
        return clone

    def sign_only(self) -> "Connection":
        """Return a copy that shares the sockets, reads as usual, and raises `Unsent` on a write."""
        same = copy(self)
        same._is_sign_only = True
        return same

    async def send(self, *commands: SignedCommand) -> tuple[Outcome, ...]:
        """Submit commands. Every retry sends the same signed bytes, so they apply at most once."""
        request = self._outgoing(commands)
        async with self.turns.take(_verb_of(request)):
            return (await self._submit(request, {"Prefer": "return=minimal"})).outcomes

    async def apply(self, *commands: SignedCommand) -> Outcomes:
        """Submit commands with a token, so that the reply includes their subject's new state."""
        request = self._outgoing(commands)
        async with self.turns.take(_verb_of(request)):
            with suppress(Refused):  # submit anyway, to get the commands' own refusal
                await self.token()
            return await self._submit(request, {})

    async def read_back(self, subject: str, read: Awaitable[M]) -> M:
        """Read a subject that a reply left out. An error here must not say that nothing changed."""
        try:
            return await read
        except (Refused, Unreachable) as error:
            why = error.refusal.detail if isinstance(error, Refused) else str(error)
            raise Unreachable(f"The command applied, but {subject} cannot be read: {why}") from None

    async def is_decided(self, command: str, within: float) -> bool:
        """Wait up to `within` seconds, and return whether the command (a digest) is decided."""
        return (await self._read(f"{_COMMANDS}/{command}", {"wait": within})).status_code != 202

    async def token(self) -> Token:
        if fresh := self._fresh_token:
            return fresh
        async with self.turns.take(TOKEN):
            self._token = self._fresh_token or await self.post(
                Token, "/v1/tokens", self.signer.token_request()
            )
            return self._token

    async def post(self, model: type[M], path: str, body: Frozen) -> M:
        return self._parse(await self._request("POST", path, body, headers=self._bearer), model)

    async def preview(self, model: type[M], path: str, body: Frozen) -> M:
        """Post a document that the service only reads."""
        return self._parse(await self._read(path, {}, body=body), model)

    async def get_unauthenticated(self, model: type[M], path: str) -> M:
        return self._parse(await self._request("GET", path), model)

    async def get(self, model: type[M], path: str, **query: Any) -> M:
        async with self.turns.take("read"):
            return self._parse(await self._read(path, query), model)

    async def pages(self, page: type[Page[M]], path: str, **query: Any) -> AsyncIterator[Page[M]]:
        next_page = None
        while True:
            found = await self.get(page, path, page=next_page, **query)
            yield found
            if (next_page := found.next) is None:
                return

    async def all(self, page: type[Page[M]], path: str, **query: Any) -> list[M]:
        return [item async for each in self.pages(page, path, **query) for item in each.items]

    async def download(self, path: str, write: Callable[[bytes], object], **query: Any) -> None:
        """Pass a body of any size to `write`, in chunks. Raise `Unreachable` if it breaks off."""
        async with aclosing(await self._read(path, query, stream=True)) as response:
            try:
                if not response.is_success:
                    await response.aread()
                    self._parse(response, Problem)
                async for chunk in response.aiter_bytes():
                    write(chunk)
            except httpx2.RequestError as error:
                cause = visible(str(error) or type(error).__name__)
                raise Unreachable(
                    f"The download from {self.url} broke off: {cause}. Try again."
                ) from None

    async def _watch(self, watchlist: Watchlist) -> AsyncGenerator[Updates, None]:
        """Yield a stream's server-sent events, until it ends or is dropped."""
        response = await self._read("/v1/watch", {}, stream=True, body=watchlist)
        async with aclosing(response):
            with suppress(httpx2.TransportError):
                if "text/event-stream" not in response.headers.get("content-type", "").lower():
                    await response.aread()
                    self._parse(response, Problem)
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield self._parse(response, Updates, event.data)

    @property
    def _fresh_token(self) -> Token | None:
        token = self._token
        return token if token and token.valid_until - now() >= _TOKEN_MARGIN else None

    @property
    def _bearer(self) -> dict[str, str]:
        """Return the token, if any. It tells the service whose share a signed request uses."""
        return {"Authorization": f"Bearer {self._token.token}"} if self._token else {}

    def _outgoing(self, commands: tuple[SignedCommand, ...]) -> Request:
        request = checked_request(commands)
        if self._is_sign_only:
            require_no_secrets(batch := parse_request(request))
            raise Unsent(batch, self.url)
        return request

    async def _submit(self, request: Request, headers: dict[str, str]) -> Outcomes:
        deadline, decided, pause = None, None, _RESEND_AFTER
        while True:
            sent = headers | self._bearer
            try:
                response = await self._request("POST", _COMMANDS, request, headers=sent)
                if response.status_code != 202:
                    break
                deadline = deadline or awake() + self.timeout
                decided = await self._wait_for(self._parse(response, Outcomes), deadline, pause)
                pause *= 2  # each resend adds work for a worker that is already behind
            except Unreachable as error:
                # The outcome is known. The resend was only to get the acknowledgement.
                if decided is not None and len(request.commands) == 1:
                    return self._parse(decided, Outcomes)
                if deadline or isinstance(error, _MayHaveArrived):
                    raise _unknown_outcome(request, error) from None
                raise
        try:
            reply = self._parse(response, Outcomes)
        except Unreachable as error:  # such as a proxy's own error page
            raise _unknown_outcome(request, error) from None
        except Refused as error:
            problem = error.refusal  # the commands before the refused one were accepted
            if self._on_accepted and isinstance(problem, Problem) and problem.outcomes:
                await self._on_accepted(request, problem, self)
            raise
        if self._on_accepted:
            await self._on_accepted(request, reply, self)
        return reply

    async def _wait_for(
        self, reply: Outcomes, deadline: float, pause: float
    ) -> httpx2.Response | None:
        """Poll for the outcome. Return None when it is time to resend, in case Temporal lost it."""
        command = next(each.command for each in reply.outcomes if each.verdict == "pending")
        path, until = f"{_COMMANDS}/{command}", min(deadline, awake() + pause)
        while True:
            left = max(until - awake(), 0)
            try:
                response = await self._read(path, {"wait": min(left, _POLL_SECONDS)})
            except (Refused, Unreachable):
                why = "it received the command, but the request for its outcome failed"
                raise Unreachable(self._no_answer(why)) from None
            if response.status_code != 202:
                return response if response.is_success else None
            if left <= _POLL_SECONDS:
                break
        if awake() < deadline:
            return None
        why = "Temporal holds the command, but no worker has decided it yet"
        raise Unreachable(self._no_answer(why, answered=True))

    async def _read(
        self, path: str, query: dict[str, Any], stream: bool = False, body: Frozen | None = None
    ) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{path}?{asked}" if (asked := str(httpx2.QueryParams(given))) else path
        for last_try in (False, True):
            bearer = {"Authorization": f"Bearer {(await self.token()).token}"}
            method = "POST" if body else "GET"
            response = await self._request(method, target, body, stream=stream, headers=bearer)
            if response.status_code != 401 or last_try:
                break
            await response.aclose()
            self._token = None  # it may have expired by the service's clock
        return response

    async def _request(
        self, method: str, path: str, body: Frozen | None = None, stream: bool = False, **more: Any
    ) -> httpx2.Response:
        if body:
            headers = {"Content-Type": "application/json", **more.get("headers", {})}
            more |= {"content": body.text(), "headers": headers}
        # A relative URL or separate `params` would cost two more URL parses.
        request = self._http.build_request(method, self.url + path, **more)
        began, pause, arrived = awake(), 0.05, False
        while True:
            try:
                response = await self._http.send(request, stream=stream)
                if response.status_code not in _RETRY_STATUSES:
                    return response
                await response.aread()
                if response.status_code == 429 or response.headers.get("Handoff-Applied") == "no":
                    began = max(began, self.turns.progressed)  # turned away, but its queue moves
                else:
                    arrived = True
                answered, detail = True, _describe_problem(response)
                asked = response.headers.get("Retry-After", "")
                pause = max(pause, int(asked[:6])) if asked.isdecimal() else pause
            except httpx2.TransportError as error:
                arrived = arrived or not isinstance(error, _NOT_SENT)
                answered, detail = False, str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in detail:
                    raise Unreachable(
                        f"The certificate of {self.url} is not trusted: {visible(detail)}."
                        " If it is from an authority of your own, name that in SSL_CERT_FILE."
                    ) from None
            if awake() + pause > began + self.timeout:
                raise self._unreachable(detail, arrived and path == _COMMANDS, answered)
            await asyncio.sleep(pause * random.uniform(1, 1.25))
            pause = min(2 * pause, 2)

    def _parse(self, response: httpx2.Response, model: type[M], part: str = "") -> M:
        try:
            if response.is_success:
                return model.model_validate_json(part or response.content)
            raise Refused(Problem.model_validate_json(response.content))
        except ValidationError:
            raise Unreachable(
                f"The server at {self.url} (HTTP {response.status_code}) is not a Handoff"
                " Workbench that this client can read. Check HANDOFF_URL."
            ) from None

    def _unreachable(self, detail: str, pending: bool, answered: bool) -> Unreachable:
        if pending:
            return _MayHaveArrived(self._no_answer(detail, answered))
        if answered:
            advice = "Try again later, or tell whoever runs it."
        else:
            advice = "Is the service running (`handoff up`), and is HANDOFF_URL right?"
        return Unreachable(f"{self._no_answer(detail, answered)} {advice}")

    def _no_answer(self, detail: str, answered: bool = False) -> str:
        return f"{'No outcome' if answered else 'No answer'} from {self.url}: {visible(detail)}."


class _MayHaveArrived(Unreachable):
    """A request got no proper answer, but the service may have received its commands."""


def _verb_of(request: Request) -> str:
    """Return the first command's verb. If it has none, the service will say what is wrong."""
    with suppress(InvalidInput, ValueError, LookupError, TypeError):
        return str(json.loads(from_base64(request.commands[0].envelope.payload))["verb"])
    return ""


def _unknown_outcome(request: Request, cause: Unreachable) -> Unreachable:
    command = parse_request(request).first
    text = (
        f"{cause} The command may still apply, once, until its signature expires within the hour."
    )
    if command.verb in _NOT_IDEMPOTENT:
        text += (
            f" It is for {command.subject}. So that it cannot apply twice, try again with the key"
            f" {quoted(command.key, 200)} (--key, or key=)."
        )
    elif stops_work([command.verb]):
        text += " Do not count on that: send it again."
    error = Unreachable(text)
    error.key, error.subject = command.key, command.subject
    return error


def http_client(url: str) -> httpx2.AsyncClient:
    url = _valid_url(url)
    return httpx2.AsyncClient(
        base_url=url,
        timeout=httpx2.Timeout(_READ_TIMEOUT, connect=5),
        limits=httpx2.Limits(max_connections=None),  # `Turns` limits them, by kind
        # Loading the system's certificates is slow. For plain HTTP, trust none.
        verify=httpx2.create_ssl_context()
        if url.startswith("https:")
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        trust_env=httpx2.URL(url).host not in LOOPBACK_HOSTS,
    )


def checked_request(commands: tuple[SignedCommand, ...]) -> Request:
    """Build a request and check its limits, so that an oversized one fails before the upload."""
    with readable_errors():
        request = Request(commands=commands)
    require_within_limits(request)
    return request


def _describe_problem(response: httpx2.Response) -> str:
    try:
        return Problem.model_validate_json(response.content).detail
    except ValidationError:
        return f"HTTP {response.status_code}"


def _valid_url(url: str) -> str:
    with suppress(httpx2.InvalidURL):
        parsed = httpx2.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return str(parsed).rstrip("/")
    raise InvalidInput(f"{quoted(url)} is not an address such as http://localhost:8400")
