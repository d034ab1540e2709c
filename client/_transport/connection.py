"""Talking to the service: tokens, safe retries, and waiting on the event stream."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, suppress
from copy import copy
from datetime import timedelta
from typing import Any, TypeVar

import httpx2
from pydantic import ValidationError

from ...core.authority.refusals import Refused
from ...core.base.errors import InvalidInput
from ...core.base.hosts import LOOPBACK_HOSTS
from ...core.base.model import Frozen, Reply, explained
from ...core.base.text import quoted, visible
from ...core.protocol.batch import (
    Request,
    SignedCommand,
    open_request,
    require_no_secrets,
    require_within_limits,
)
from ...core.protocol.outcomes import Outcome
from ...core.views.replies import Outcomes, Page, Problem, Token
from ..errors import Unreachable, Unsent
from .acknowledgements import Acknowledgements
from .signer import Signer, now
from .unconfirmed import UnconfirmedCalls

M = TypeVar("M", bound=Frozen)

_COMMANDS = "/v1/commands"
_NOT_IDEMPOTENT = ("create", "grant", "top_up")  # under a new key, each would apply a second time
_TRY_AGAIN = (429, 500, 502, 503, 504)
_SILENCE = 45  # seconds; the stream sends a comment every 15
_RESEND = 15  # seconds; any sooner would only pile up signals
_WAIT = 30  # seconds, of one request for an outcome
_TOKEN_MARGIN = timedelta(minutes=1)


class Connection:
    def __init__(
        self,
        url: str,
        signer: Signer,
        timeout: float,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self.url = _checked(url)
        self.signer = signer
        self._timeout = timeout
        self._token: Token | None = None
        self.acknowledgements: Acknowledgements | None = None
        self._http = http_client(url, transport)
        self._withholds = False
        self.unconfirmed = UnconfirmedCalls()

    async def aclose(self) -> None:
        await self._http.aclose()

    def twin(self) -> "Connection":
        """The same, for another event loop."""
        twin = Connection(self.url, self.signer, self._timeout)
        twin._token, twin.acknowledgements = self._token, self.acknowledgements
        return twin

    def withholding(self) -> "Connection":
        """Over the same sockets. It reads as usual, and its first write raises `Unsent`."""
        same = copy(self)
        same._withholds = True
        return same

    async def send(self, *commands: SignedCommand) -> tuple[Outcome, ...]:
        """Every retry sends the same signed bytes, so the commands apply at most once."""
        return (await self._submit(self._outgoing(commands), with_token=False)).outcomes

    async def apply(self, *commands: SignedCommand) -> Outcomes:
        """Like `send`, but the reply also has the commands' subject as it then is."""
        request = self._outgoing(commands)
        with suppress(Refused):  # the commands get a refusal of their own
            await self.token()
        return await self._submit(request, with_token=True)

    async def read_back(self, subject: str, read: Awaitable[M]) -> M:
        """For a reply that lacked its subject. An error must not say that nothing changed."""
        try:
            return await read
        except (Refused, Unreachable) as error:
            why = error.refusal.detail if isinstance(error, Refused) else str(error)
            raise Unreachable(f"The command applied, but {subject} cannot be read: {why}") from None

    async def is_decided(self, command: str, within: float) -> bool:
        """By its digest. Waits up to `within` seconds for it."""
        return (await self._read(f"{_COMMANDS}/{command}", {"wait": within})).status_code != 202

    async def token(self) -> Token:
        if self._token is None or self._token.valid_until - now() < _TOKEN_MARGIN:
            self._token = await self.post(Token, "/v1/tokens", self.signer.token_request())
        return self._token

    async def post(self, model: type[M], path: str, body: Frozen) -> M:
        return self._parse(await self._request("POST", path, body), model)

    async def ask(self, model: type[M], path: str) -> M:
        """With no token."""
        return self._parse(await self._request("GET", path), model)

    async def get(self, model: type[M], path: str, **query: Any) -> M:
        return self._parse(await self._read(path, query), model)

    async def pages(self, page: type[Page[M]], path: str, **query: Any) -> AsyncIterator[Page[M]]:
        following = None
        while True:
            found = await self.get(page, path, page=following, **query)
            yield found
            if (following := found.next) is None:
                return

    async def all(self, page: type[Page[M]], path: str, **query: Any) -> list[M]:
        return [item async for each in self.pages(page, path, **query) for item in each.items]

    async def follow(self, model: type[M], path: str, **query: Any) -> AsyncGenerator[M, None]:
        """A stream's events, until it ends or is dropped."""
        response = await self._read(path, query, stream=True)
        async with aclosing(response):
            with suppress(httpx2.TransportError):
                if response.is_error:
                    await response.aread()
                    self._parse(response, model)
                async for line in response.aiter_lines():
                    if line.startswith("data:"):
                        yield self._parse(response, model, line.removeprefix("data:"))

    async def wait_for_event(self, after: int, **query: Any) -> None:
        """Return once there is an event past the cursor. Dropped streams are resumed."""
        while True:
            async with aclosing(self.follow(Reply, "/v1/events", after=after, **query)) as events:
                async for _ in events:
                    return
            await asyncio.sleep(0.2)

    def _outgoing(self, commands: tuple[SignedCommand, ...]) -> Request:
        request = checked_request(commands)
        if self._withholds:
            require_no_secrets(batch := open_request(request))
            raise Unsent(batch, self.url)
        return request

    async def _submit(self, request: Request, with_token: bool) -> Outcomes:
        give_up, decided, pause = None, None, _RESEND
        while True:
            token = self._token if with_token else None
            bearer = {"Authorization": f"Bearer {token.token}"} if token else {}
            try:
                response = await self._request("POST", _COMMANDS, request, headers=bearer)
                if response.status_code != 202:
                    break
                give_up = give_up or time.monotonic() + self._timeout
                decided = await self._wait_for(self._parse(response, Outcomes), give_up, pause)
                pause *= 2  # each copy is more work for a worker that is behind already
            except Unreachable as error:
                # Sending it again was only for the acknowledgement.
                if decided is not None and len(request.commands) == 1:
                    return self._parse(decided, Outcomes)
                if give_up or isinstance(error, _MayHaveArrived):
                    raise _unknown_outcome(request, error) from None
                raise
        try:
            said = self._parse(response, Outcomes)
        except Unreachable as error:  # such as a proxy's own error page
            raise _unknown_outcome(request, error) from None
        except Refused as error:
            problem = error.refusal  # the commands before the refused one were accepted
            if self.acknowledgements and isinstance(problem, Problem) and problem.outcomes:
                await self.acknowledgements.keep(request, problem, self)
            raise
        if self.acknowledgements:
            await self.acknowledgements.keep(request, said, self)
        return said

    async def _wait_for(
        self, said: Outcomes, give_up: float, pause: float
    ) -> httpx2.Response | None:
        """The outcome; or None once it is time to send it again, as Temporal may have lost it."""
        command = next(each.command for each in said.outcomes if each.verdict == "pending")
        until = min(give_up, time.monotonic() + pause)
        while True:
            left = max(until - time.monotonic(), 0)
            try:
                response = await self._read(f"{_COMMANDS}/{command}", {"wait": min(left, _WAIT)})
            except (Refused, Unreachable):
                why = "it took the command, and then could not be asked about it"
                raise Unreachable(self._no_answer(why)) from None
            if response.status_code != 202:
                return response if response.is_success else None
            if left <= _WAIT:
                break
        if time.monotonic() < give_up:
            return None
        why = "Temporal holds the command, but no worker has decided it yet"
        raise Unreachable(self._no_answer(why, answered=True))

    async def _read(
        self, path: str, query: dict[str, Any], stream: bool = False
    ) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{path}?{asked}" if (asked := str(httpx2.QueryParams(given))) else path
        for last_try in (False, True):
            bearer = {"Authorization": f"Bearer {(await self.token()).token}"}
            response = await self._request("GET", target, stream=stream, headers=bearer)
            if response.status_code != 401 or last_try:
                break
            await response.aclose()
            self._token = None  # it may have run out by the service's clock
        return response

    async def _request(
        self, method: str, path: str, body: Frozen | None = None, stream: bool = False, **more: Any
    ) -> httpx2.Response:
        if body:
            headers = {"Content-Type": "application/json", **more.get("headers", {})}
            more |= {"content": body.text(), "headers": headers}
        # A relative address, or separate `params`, would have it parsed twice more.
        request = self._http.build_request(method, self.url + path, **more)
        give_up, pause, arrived = time.monotonic() + self._timeout, 0.05, False
        while True:
            try:
                response = await self._http.send(request, stream=stream)
                if response.status_code not in _TRY_AGAIN:
                    return response
                await response.aread()
                arrived = arrived or response.status_code != 429  # that comes before any decision
                answered, trouble = True, _trouble(response)
                asked = response.headers.get("Retry-After", "")
                pause = max(pause, int(asked[:6])) if asked.isdecimal() else pause
            except httpx2.TransportError as error:
                arrived = arrived or not isinstance(error, httpx2.ConnectError)
                answered, trouble = False, str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in trouble:
                    raise Unreachable(
                        f"The certificate of {self.url} is not trusted: {visible(trouble)}."
                        " If it is from an authority of your own, name that in SSL_CERT_FILE."
                    ) from None
            if time.monotonic() + pause > give_up:
                raise self._unreachable(trouble, arrived and path == _COMMANDS, answered)
            await asyncio.sleep(pause * random.uniform(1, 1.25))
            pause = min(2 * pause, 2)

    def _parse(self, response: httpx2.Response, model: type[M], part: str = "") -> M:
        try:
            if response.is_success:
                return model.model_validate_json(part or response.content)
            raise Refused(Problem.model_validate_json(response.content))
        except ValidationError:
            raise Unreachable(
                f"What answers at {self.url} (HTTP {response.status_code}) is not a Handoff"
                " Workbench that this client can read. Check HANDOFF_URL."
            ) from None

    def _unreachable(self, trouble: str, pending: bool, answered: bool) -> Unreachable:
        if pending:
            return _MayHaveArrived(self._no_answer(trouble, answered))
        if answered:
            advice = "Try again later, or tell whoever runs it."
        else:
            advice = "Is the service running (`handoff up`), and is HANDOFF_URL right?"
        return Unreachable(f"{self._no_answer(trouble, answered)} {advice}")

    def _no_answer(self, trouble: str, answered: bool = False) -> str:
        return f"{'No outcome' if answered else 'No answer'} from {self.url}: {visible(trouble)}."


class _MayHaveArrived(Unreachable):
    """The service may have taken the commands of a request that got no proper answer."""


def _unknown_outcome(request: Request, cause: Unreachable) -> Unreachable:
    command = open_request(request).first
    text = (
        f"{cause} The command may still apply, once, until its signature runs out within the hour."
    )
    if command.verb in _NOT_IDEMPOTENT:
        text += (
            f" It is for {command.subject}. So that it cannot apply twice, try again with the key"
            f" {quoted(command.key, 200)} (--key, or key=)."
        )
    error = Unreachable(text)
    error.key, error.subject = command.key, command.subject
    return error


def http_client(url: str, transport: httpx2.AsyncBaseTransport | None = None) -> httpx2.AsyncClient:
    url = _checked(url)
    return httpx2.AsyncClient(
        base_url=url,
        transport=transport,
        timeout=httpx2.Timeout(_SILENCE, connect=5),
        limits=httpx2.Limits(max_connections=None),  # each wait holds one
        # Loading the system's certificates is slow. For plain HTTP, trust none.
        verify=httpx2.create_ssl_context()
        if url.startswith("https:")
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        trust_env=httpx2.URL(url).host not in LOOPBACK_HOSTS,
    )


def checked_request(commands: tuple[SignedCommand, ...]) -> Request:
    """Past a limit, fail here and not after the upload."""
    with explained():
        request = Request(commands=commands)
    require_within_limits(request)
    return request


def _trouble(response: httpx2.Response) -> str:
    try:
        return Problem.model_validate_json(response.content).detail
    except ValidationError:
        return f"HTTP {response.status_code}"


def _checked(url: str) -> str:
    try:
        parsed = httpx2.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return str(parsed).rstrip("/")
    except httpx2.InvalidURL:
        pass
    raise InvalidInput(f"{quoted(url)} is not an address such as http://localhost:8400")
