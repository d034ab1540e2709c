"""Reach an upstream over stdio, streamable HTTP, or the older HTTP with SSE."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client as McpClient
from mcp import MCPError, StdioServerParameters
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._per_request_error import PerRequestError
from mcp.types import METHOD_NOT_FOUND, UNSUPPORTED_PROTOCOL_VERSION

from ....client._transport.connection import http_client
from ....core.base import limits
from ....core.base.errors import InvalidInput
from ....core.base.text import quoted
from ...mcp.non_finite import RestoringStream, restore_request
from ..credentials import Secrets, redacted_stderr
from ..file import Upstream
from .rejections import first_error, http_responses, record_response

MESSAGE_BYTES = 64 * limits.MIB  # the SDK's default of 1 MiB is less than a screenshot
_CONNECT_TIMEOUT = 60  # seconds
_ONLY_MODERN = (UNSUPPORTED_PROTOCOL_VERSION, METHOD_NOT_FOUND)
_MAYBE_SSE = (400, 404, 405)  # the answers after which the specification says to try SSE


@asynccontextmanager
async def open_client(
    upstream: Upstream, secrets: Secrets, handshake: bool, options: dict[str, Any]
) -> AsyncIterator[McpClient]:
    """Connect to an upstream, whose variables must be filled in.

    With `handshake`, prefer the revisions before 2026-07-28, as the agent's client does. Each
    access token that OAuth gives is added to `secrets`.
    """
    async with AsyncExitStack() as stack:

        async def connect(sse: bool, mode: str) -> McpClient:
            transport = _transport(upstream, secrets, sse)
            client = McpClient(
                transport, mode=mode, cache=None, validate_tool_results=False, **options
            )
            return await stack.enter_async_context(client)

        sse = upstream.type == "sse"
        try:
            with http_responses() as responses:
                client = await connect(sse, "legacy" if sse or handshake else "auto")
        except Exception as error:
            cause = first_error(error)
            if (
                handshake
                and isinstance(cause, MCPError)
                and cause.code in _ONLY_MODERN
                and _is_mcp(responses)
            ):
                client = await connect(sse, "auto")
            elif not upstream.type and responses and responses[-1].status_code in _MAYBE_SSE:
                try:
                    client = await connect(True, "legacy")
                except Exception:
                    raise error from None
            else:
                raise
        yield client


def _is_mcp(responses: list[httpx2.Response]) -> bool:
    """The SDK reports a plain 404 as an unknown method."""
    return not responses or responses[-1].status_code != 404


def _transport(upstream: Upstream, secrets: Secrets, sse: bool) -> Any:
    if not upstream.url:
        return _stdio(upstream, secrets)
    http = _http_client(upstream, upstream.url, secrets)
    if not sse:
        return _streamable_http(upstream.url, http)
    http.event_hooks["response"].append(_fail_this_request)

    def factory(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return http

    return sse_client(upstream.url, httpx_client_factory=factory, max_sse_event_size=MESSAGE_BYTES)


@asynccontextmanager
async def _stdio(upstream: Upstream, secrets: Secrets) -> AsyncIterator[Any]:
    program, *words = upstream.command
    if not Path(folder := upstream.cwd or ".").is_dir():  # noqa: ASYNC240 - one quick call
        raise InvalidInput(f"its cwd {quoted(folder, 200)} is not a folder")
    start = StdioServerParameters(command=program, args=words, env=upstream.env, cwd=folder)
    async with redacted_stderr(secrets) as stderr, stdio_client(start, stderr) as (read, write):
        yield read, RestoringStream(write)


@asynccontextmanager
async def _streamable_http(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    transport = streamable_http_client(
        url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=MESSAGE_BYTES
    )
    async with http, transport as streams:
        yield streams


def _http_client(upstream: Upstream, url: str, secrets: Secrets) -> httpx2.AsyncClient:
    async def note_token(request: httpx2.Request) -> None:
        secrets.renew("oauth", set(request.headers.get("Authorization", "").split()[1:]))

    http = http_client(url)
    http.headers.update(upstream.headers)
    http.timeout = httpx2.Timeout(_CONNECT_TIMEOUT, read=None)  # each call has its binding's
    http.event_hooks["request"].append(restore_request)
    http.event_hooks["response"].append(record_response)
    if oauth := upstream.oauth:
        factory = partial(http_client, oauth.issuer)
        http.auth = ClientCredentialsAuth(url, **oauth.fields(), http_client_factory=factory)
        http.event_hooks["request"].append(note_token)
    return http


async def _fail_this_request(response: httpx2.Response) -> None:
    """After an error status, the SDK's SSE client would leave the request waiting for ever."""
    if response.request.method == "POST" and response.is_error:
        raise PerRequestError(f"HTTP {response.status_code}")
