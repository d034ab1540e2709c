"""Talking to the service: tokens, safe retries, and waiting on the event stream."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from copy import copy
from datetime import timedelta
from typing import Any, TypeVar

import httpx2
from pydantic import ValidationError

from ..core.batch import Request, SignedCommand, open_request, require_within_limits
from ..core.errors import InvalidInput
from ..core.hosts import LOOPBACK_HOSTS
from ..core.model import Frozen, Reply, explained
from ..core.outcomes import Outcome
from ..core.refusals import Refused
from ..core.replies import Outcomes, Page, Problem, Token
from ..core.text import quoted, visible
from .acknowledgements import Acknowledgements
from .errors import Unreachable, Unsent
from .signer import Signer, now

M = TypeVar("M", bound=Frozen)

_TRY_AGAIN = (429, 500, 502, 503, 504)
_SILENCE = 45  # seconds; the stream sends a comment every 15
_RESEND = 15  # seconds; any sooner would only pile up signals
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
        request, give_up = checked_request(commands), None
        if self._withholds:
            raise Unsent(open_request(request), self.url)
        while (response := await self._request("POST", "/v1/commands", request)).status_code == 202:
            outcomes = self._parse(response, Outcomes).outcomes
            give_up = give_up or time.monotonic() + self._timeout
            await self._wait_for(
                next(o for o in outcomes if o.verdict == "pending").command, give_up
            )
        if self.acknowledgements:  # also of those that came before a refusal
            with suppress(ValidationError):
                said = Outcomes.model_validate_json(response.content)
                await self.acknowledgements.keep(request, said, self)
        return self._parse(response, Outcomes).outcomes

    async def is_decided(self, command: str, within: float) -> bool:
        """By its digest. Waits up to `within` seconds for it."""
        return (await self._read(f"/v1/commands/{command}", {"wait": within})).status_code != 202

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

    async def _wait_for(self, command: str, give_up: float) -> None:
        """Until it is decided, or it is time to send it again: Temporal may have lost it."""
        left = max(give_up - time.monotonic(), 0)
        try:
            if await self.is_decided(command, min(left, _RESEND)) or time.monotonic() < give_up:
                return
        except Unreachable:
            raise self._unreachable("it took the command, then went away", True) from None
        raise self._unreachable(
            "Temporal holds the command, but no worker has decided it yet", True, answered=True
        )

    async def _read(
        self, path: str, query: dict[str, Any], stream: bool = False
    ) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        for last_try in (False, True):
            bearer = {"Authorization": f"Bearer {(await self.token()).token}"}
            response = await self._request("GET", path, stream=stream, params=given, headers=bearer)
            if response.status_code != 401 or last_try:
                break
            await response.aclose()
            self._token = None  # it may have run out by the service's clock
        return response

    async def _request(
        self, method: str, path: str, body: Frozen | None = None, stream: bool = False, **more: Any
    ) -> httpx2.Response:
        if body:
            more |= {"content": body.text(), "headers": {"Content-Type": "application/json"}}
        request = self._http.build_request(method, path, **more)
        give_up, pause, arrived = time.monotonic() + self._timeout, 0.05, False
        while True:
            try:
                response = await self._http.send(request, stream=stream)
                if response.status_code not in _TRY_AGAIN:
                    return response
                await response.aread()
                arrived, answered, trouble = True, True, _trouble(response)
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
                raise self._unreachable(trouble, arrived and path == "/v1/commands", answered)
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

    def _unreachable(self, trouble: str, pending: bool, answered: bool = False) -> Unreachable:
        if pending:
            advice = (
                "The command may still apply, once, until its signature runs out within the hour."
            )
        elif answered:
            advice = "Try again later, or tell whoever runs it."
        else:
            advice = "Is the service running (`handoff up`), and is HANDOFF_URL right?"
        start = "No outcome" if answered else "No answer"
        return Unreachable(f"{start} from {self.url}: {visible(trouble)}. {advice}")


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
