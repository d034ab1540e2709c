"""The Open Policy Agent client. OPA can only veto, and anything but a clear allow is a veto."""

import asyncio
import logging
from typing import Any

import httpx2

from ..core.base.encoding import parse_json
from ..core.base.errors import InvalidInput
from ..core.rules.decision_context import CheckResult, CheckResults
from ..core.rules.veto import OPA_NOT_CONFIGURED, OpaInputs, parse_opa_response, vetoed

_log = logging.getLogger(__name__)
_MAX_RESPONSE_BYTES = 64 * 1024
_MAX_CONCURRENT = 64  # fewer than the HTTP client's connections, so that no request queues there
_SLICES = 100  # the timeout is divided into this many


class OpaClient:
    def __init__(
        self, url: str | None = None, timeout: float = 2, token: str | None = None
    ) -> None:
        """Create a client. `url` is the address of one rule in OPA's data API."""
        self._url, self._timeout = url, timeout
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx2.AsyncClient(trust_env=False, timeout=None) if url else None
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()

    async def check(self, inputs: OpaInputs) -> CheckResults:
        results = await asyncio.gather(*map(self._ask, inputs.values()))
        return dict(zip(inputs, results, strict=True))

    async def _ask(self, question: dict[str, Any]) -> CheckResult:
        """Query OPA, with a timeout that leaves out this process's own delays.

        The timeout starts after queueing, and runs in slices: an event loop stall uses only one.
        """
        async with self._slots:
            asking = asyncio.create_task(self._request(question))
            try:
                for _ in range(_SLICES):
                    await asyncio.wait([asking], timeout=self._timeout / _SLICES)
                    if asking.done():
                        return asking.result()
            finally:
                asking.cancel()
        return vetoed(f"it gave no answer within {self._timeout:g} s")

    async def _request(self, question: dict[str, Any]) -> CheckResult:
        if not (self._http and self._url):
            return OPA_NOT_CONFIGURED
        try:
            async with self._http.stream(
                "POST", self._url, json={"input": question}, headers=self._headers
            ) as response:
                if response.status_code != 200:
                    return vetoed(f"it answered HTTP {response.status_code}")
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_RESPONSE_BYTES:
                        return vetoed("its answer is too long")
            return parse_opa_response(parse_json(bytes(body)))
        except InvalidInput:
            return vetoed("its answer is not JSON")
        except httpx2.HTTPError as error:
            _log.warning("Cannot reach the policy engine: %s", type(error).__name__)
            return vetoed("it cannot be reached")
