"""Running exports and statements in short steps, and streaming them, without delaying others."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from fastapi import Response
from fastapi.responses import StreamingResponse
from sqlalchemy import Connection
from starlette.types import Message, Receive, Scope, Send

from ..client._local.scratch import DiskScratch
from ..core.authority.refusals import Refused
from ..core.base import limits
from ..ledger import Ledger
from ..ledger.export.steps import Reading, Steps, Work
from ..ledger.export.subjects import require_same_access
from ..ledger.read import Reader
from .rate import RateLimited

CHUNK_BYTES = limits.MIB
_LONGEST_SILENCE = 5  # seconds; clients and proxies give up on a reply that stalls
_LONGEST_START = 20  # seconds; until the first byte, a refusal can still have its status
_STALL_SECONDS = 120  # for a client to take a chunk, or it would keep its place for ever
_RETRY_AFTER = 10  # seconds


class Exports:
    """The long reads of one process. Nothing of the ledger is held while a client is slow."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._own_turns = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._downloads = Counter[tuple[str, str]]()

    async def run(
        self, ledger: Ledger, reader: Reader, work: Callable[[Reading], Work[None]]
    ) -> AsyncGenerator[bytes, None]:
        """Yield the JSON that `work` writes, with white space while it is long in coming."""
        steps = Steps(Reading(reader.tenant, DiskScratch()), work)
        own_turn = self._own_turns.setdefault(reader.tenant_and_name, asyncio.Lock())

        def advance(db: Connection) -> bytes:
            require_same_access(db, reader)
            return steps.advance(db)

        chunk = await ledger.read(steps.advance)
        has_begun, sent_at = False, time.monotonic()
        while not steps.is_done:
            longest = _LONGEST_SILENCE if has_begun or chunk else _LONGEST_START
            if len(chunk) >= CHUNK_BYTES or time.monotonic() - sent_at > longest:
                yield chunk or b" "
                chunk, has_begun, sent_at = b"", True, time.monotonic()
            # All exports share one reader thread, and each identity has one place in the queue.
            async with own_turn, self._turn:
                chunk += await ledger.read(advance)
        yield chunk

    async def respond(
        self, reader: Reader, chunks: AsyncGenerator[bytes, None], headers: dict[str, str]
    ) -> Response:
        """Return a download. An error before the first chunks is raised here, and gets a status."""
        headers = {"Cache-Control": "no-store", **headers}
        first, second = await anext(chunks), await anext(chunks, None)
        if second is None:
            return Response(first, headers=headers, media_type="application/json")
        return _Download(first + second, chunks, headers, self._downloads, reader)


class _Download(StreamingResponse):
    """A response that counts as one of its reader's downloads for as long as it is being sent."""

    def __init__(
        self,
        first: bytes,
        rest: AsyncGenerator[bytes, None],
        headers: dict[str, str],
        downloads: Counter[tuple[str, str]],
        reader: Reader,
    ) -> None:
        async def body() -> AsyncIterator[bytes]:
            yield first
            async for chunk in rest:
                yield chunk

        unbuffered = {"X-Accel-Buffering": "no"}
        super().__init__(body(), headers=unbuffered | headers, media_type="application/json")
        self._rest, self._downloads = rest, downloads
        self._who = reader.tenant_and_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(_STALL_SECONDS):
                await send(message)

        self._downloads[self._who] += 1
        try:
            if self._downloads[self._who] > limits.EXPORTS_EACH:
                detail = f"more large exports at once than the limit of {limits.EXPORTS_EACH}"
                raise RateLimited(detail, _RETRY_AFTER)
            # The server drops the connection of a response that is left unfinished.
            with suppress(Refused, TimeoutError):
                await super().__call__(scope, receive, send_in_time)
        finally:
            self._downloads -= Counter([self._who])
            await self._rest.aclose()
