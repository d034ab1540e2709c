"""Running exports and statements in short steps, and streaming them, without delaying others."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from ..client._local.scratch import DiskScratch
from ..core.base import limits
from ..ledger import Ledger
from ..ledger.export.steps import Reading, Steps, Work
from ..ledger.read import Reader
from .rate import RateLimited

CHUNK_BYTES = limits.MIB
_LONGEST_SILENCE = 5  # seconds; clients and proxies give up on a reply that stalls
_RETRY_AFTER = 10  # seconds


class Exports:
    """The long reads of one process. Nothing of the ledger is held while a client is slow."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._downloads = Counter[tuple[str, str]]()

    async def run(
        self, ledger: Ledger, tenant: str, work: Callable[[Reading], Work[None]]
    ) -> AsyncGenerator[bytes, None]:
        """Yield the JSON that `work` writes, with white space while it is long in coming."""
        steps = Steps(Reading(tenant, DiskScratch()), work)
        chunk = await ledger.read(steps.advance)
        has_begun, sent_at = False, time.monotonic()
        while not steps.is_done:
            has_begun = has_begun or bool(chunk)
            is_overdue = has_begun and time.monotonic() - sent_at > _LONGEST_SILENCE
            if len(chunk) >= CHUNK_BYTES or is_overdue:
                yield chunk or b" "
                chunk, sent_at = b"", time.monotonic()
            async with self._turn:  # however many there are, they take one reader thread
                chunk += await ledger.read(steps.advance)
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
        self._who = reader.tenant, reader.identity.name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._downloads[self._who] += 1
        try:
            if self._downloads[self._who] > limits.EXPORTS_EACH:
                detail = f"more large exports at once than the limit of {limits.EXPORTS_EACH}"
                raise RateLimited(detail, _RETRY_AFTER)
            await super().__call__(scope, receive, send)
        finally:
            self._downloads -= Counter([self._who])
            await self._rest.aclose()
