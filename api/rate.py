"""The rate limit: per identity once a request has proved one, and per address until then."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request
from limits import parse
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from ..core.errors import InvalidInput
from ..core.refusals import Code, Refused, refuse
from ..ledger.wakeups import Tally

_ADDRESS = 45  # characters, the longest; a proxy may pass on anything


class RateLimited(Refused):
    def __init__(self, limit: str, retry_after: int) -> None:
        detail = f"more requests than the limit of {limit}"
        super().__init__(refuse(Code.RATE_LIMITED, detail, f"Wait {retry_after} s.").refusal)
        self.retry_after = retry_after


class RateLimit:
    def __init__(self, rate: str, others: Tally) -> None:
        self._rate, self._others = parse(rate), others
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        others.hear = lambda who, count: self._limiter.hit(self._rate, who, cost=count)

    def count(self, tenant: str, identity: str) -> None:
        if not self._limiter.hit(self._rate, who := f"{tenant} {identity}"):
            raise self._limited(who)
        self._others.pass_on(who)

    def count_stranger(self, request: Request) -> None:
        """Counted apart, so that nobody can use up an identity's allowance by naming it."""
        self.count("@", request.client.host[:_ADDRESS] if request.client else "")

    @contextmanager
    def refusals_counted(self, request: Request) -> Iterator[None]:
        """Around the steps by which a request proves an identity."""
        try:
            yield
        except (InvalidInput, Refused):
            self.count_stranger(request)
            raise

    def require_room(self, tenant: str, identity: str) -> None:
        if not self._limiter.test(self._rate, who := f"{tenant} {identity}"):
            raise self._limited(who)

    def _limited(self, who: str) -> RateLimited:
        reset = self._limiter.get_window_stats(self._rate, who).reset_time
        return RateLimited(str(self._rate), max(math.ceil(reset - time.time()), 1))
