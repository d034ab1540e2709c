"""The rate limit: per identity for authenticated requests, and per address for the rest."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request
from limits import parse

from ..core.authority.refusals import Code, Refused, refuse
from ..core.base.errors import InvalidInput
from ..ledger.db.wakeups import SharedCounts

_ADDRESS = 45  # the longest IP address; a proxy may forward anything


class RateLimited(Refused):
    def __init__(self, limit: str, retry_after: int) -> None:
        detail = f"more requests than the limit of {limit}"
        super().__init__(refuse(Code.RATE_LIMITED, detail, f"Wait {retry_after} s.").refusal)
        self.retry_after = retry_after


class RateLimit:
    """A fixed-window limit. The library's own counters start a thread for nearly every request."""

    def __init__(self, rate: str, others: SharedCounts) -> None:
        self._rate, self._others = parse(rate), others
        self._window = (0.0, Counter[str]())
        others.receive = lambda who, count: self._counts().update({who: count})

    def count(self, tenant: str, identity: str) -> None:
        self.require_allowance(tenant, identity)
        self._counts()[who := f"{tenant} {identity}"] += 1
        self._others.broadcast(who)

    def count_unauthenticated(self, request: Request) -> None:
        """Count by address, so that nobody can use up an identity's allowance by naming it."""
        self.count("@", request.client.host[:_ADDRESS] if request.client else "")

    @contextmanager
    def refusals_counted(self, request: Request) -> Iterator[None]:
        """Count a request as unauthenticated if the enclosed authentication steps fail."""
        try:
            yield
        except (InvalidInput, Refused):
            self.count_unauthenticated(request)
            raise

    def require_allowance(self, tenant: str, identity: str) -> None:
        if self._counts()[f"{tenant} {identity}"] >= self._rate.amount:
            left = math.ceil(self._window[0] - time.monotonic())
            raise RateLimited(str(self._rate), max(left, 1))

    def _counts(self) -> Counter[str]:
        if (now := time.monotonic()) >= self._window[0]:
            self._window = (now + self._rate.get_expiry(), Counter())
        return self._window[1]
