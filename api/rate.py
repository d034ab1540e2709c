"""The rate limit: per identity for authenticated requests, and per address for the rest."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from limits import parse

from ..core.authority.refusals import Code, Refused, refuse
from ..ledger.db.wakeups import SharedCounts
from .callers import Caller

_BETWEEN_CHECKS = 0.02  # seconds

_counted: ContextVar[set[str]] = ContextVar("counted")


class RateLimited(Refused):
    """The request was turned away before anything was decided."""

    def __init__(self, detail: str, retry_after: int) -> None:
        super().__init__(refuse(Code.RATE_LIMITED, detail, f"Wait {retry_after} s.").refusal)
        self.retry_after = retry_after


class RateLimit:
    """A fixed-window limit. The library's own counters start a thread for nearly every request.

    Commands that stop work are counted apart, so an identity can always stop what it has started.
    """

    def __init__(self, rate: str, others: SharedCounts) -> None:
        self._rate, self._others = parse(rate), others
        self._window = (0.0, Counter[str]())
        self._checks: dict[str, float] = {}
        others.receive = lambda who, count: self._counts().update({who: count})

    def count(self, tenant: str, identity: str, stops: bool = False) -> None:
        """Count the current request against the identity that it has proved to be."""
        _counted.get(set()).add(identity)
        self.require_allowance(tenant, identity, stops)
        self._add(_name(tenant, identity, stops))

    def require_allowance(self, tenant: str, identity: str, stops: bool = False) -> None:
        self._require(_name(tenant, identity, stops))

    def require_unauthenticated_allowance(self, caller: Caller) -> None:
        """Refuse a caller who has sent too many requests that proved no identity."""
        if not caller.key:
            self._require(_unauthenticated(caller))

    def is_slowed(self, caller: Caller) -> bool:
        """Return whether an enrolled key is named from an address that is over its limit.

        Only its signature can tell its holder from a forger, so it is checked, but slowly.
        """
        return bool(caller.key) and self._counts()[_unauthenticated(caller)] >= self._rate.amount

    async def wait_if_slowed(self, caller: Caller) -> None:
        """Space out the signature checks of a slowed address, whatever keys it names."""
        if self.is_slowed(caller):
            now, last = time.monotonic(), self._checks.get(caller.address, 0)
            at = self._checks[caller.address] = max(now, last + _BETWEEN_CHECKS)
            await asyncio.sleep(at - now)

    @contextmanager
    def counting(self, caller: Caller) -> Iterator[None]:
        """Count the enclosed request as unauthenticated, unless it is counted for an identity."""
        _counted.set(identities := set[str]())
        try:
            yield
        finally:
            if not identities:
                self._add(_unauthenticated(caller))

    def _add(self, name: str) -> None:
        self._counts()[name] += 1
        self._others.broadcast(name)

    def _require(self, name: str) -> None:
        if self._counts()[name] >= self._rate.amount:
            left = math.ceil(self._window[0] - time.monotonic())
            raise RateLimited(f"more requests than the limit of {self._rate}", max(left, 1))

    def _counts(self) -> Counter[str]:
        if (now := time.monotonic()) >= self._window[0]:
            self._window = (now + self._rate.get_expiry(), Counter())
            self._checks.clear()
        return self._window[1]


def _name(tenant: str, identity: str, stops: bool) -> str:
    return f"{tenant} {identity}{' stops' * stops}"


def _unauthenticated(caller: Caller) -> str:
    """Count by key or address, so that a stolen key cannot lock out its identity's other keys."""
    return f"@ {caller.identity.signer_key if caller.identity else caller.address}"
