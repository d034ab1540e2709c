"""Watching the delegation chain for revocation, expiry and policy changes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from ...core.authority.refusals import Code, Refusal, Refused, refuse
from ...core.base.errors import NotVerified
from ...core.evidence.bundle_check import VerifiedChain, as_verified_chain
from ...core.policy import Policy
from ...core.protocol.watching import WatchedLink
from ...core.state.lifecycle import State
from ...core.terms.chains import Delegation, require_claim, require_live
from ...core.views.replies import ChainStatus
from .._transport.clock import awake_timeout, elapsed
from .._transport.connection import Connection
from .._transport.records import RecordCache
from .._transport.signer import now
from ..errors import Unreachable

_log = logging.getLogger(__name__)
_ENDED_BY_HOLDER = (State.COMPLETED, State.VERIFIED, State.FAILED)


async def verified_chain(
    connection: Connection, records: RecordCache, link_id: str
) -> VerifiedChain:
    verified = as_verified_chain(await records.check(connection, link_id))
    if verified.chain[-1].id != link_id:
        raise NotVerified(f"the service sent the chain of another link than {link_id}")
    require_live(verified.chain, verified.revoked, now())
    return verified


class ChainWatch:
    """The live status of a chain.

    `run`, `has_replaced`, `why_ended` and `reset_stream_timeout` need the background loop; the
    rest is thread-safe.
    """

    def __init__(self, link: Delegation, policy: Policy | None, window: float) -> None:
        if policy is None:
            raise NotVerified("the chain came without the policy")
        self.link, self.policy, self.window = link, policy, window
        self.halt: Refusal | None = None
        self.pause: Refusal | None = None
        self.ready = asyncio.Event()
        self._stopped = asyncio.Event()
        self._reloaded = asyncio.Condition()
        self._confirmed = -float("inf")
        self._by_holder = False
        self._silence: asyncio.Timeout | None = None
        self._silent_at = 0.0
        self._scopes: dict[asyncio.Timeout, tuple[asyncio.AbstractEventLoop, bool]] = {}

    @property
    def is_stale(self) -> bool:
        """Whether the last confirmation is too old to allow a call."""
        return self.halt is None and elapsed() - self._confirmed > self.window

    def reset_stream_timeout(self) -> None:
        """Set the stream's timeout by `elapsed`, since the loop's clock stops during sleep."""
        if self._silence and not self._silence.expired():
            left = self._silent_at - elapsed()
            self._silence.reschedule(asyncio.get_running_loop().time() + left)

    def require_live(self) -> None:
        if refusal := self.halt or self.pause:
            raise Refused(refusal)
        if elapsed() - self._confirmed > self.window:
            raise refuse(
                Code.UNCONFIRMED,
                f"for {self.window:g} s the service has not confirmed that {self.link.id} is live",
                "Try again once it can be reached.",
            )

    async def has_replaced(self, policy: Policy) -> bool:
        """Wait up to the window for a newer policy than this one. Return whether it has come."""
        with suppress(TimeoutError):
            async with awake_timeout(self.window), self._reloaded:
                await self._reloaded.wait_for(lambda: self.policy.digest != policy.digest)
        return self.policy.digest != policy.digest

    async def why_ended(self) -> Refusal:
        """Wait up to the window for the reason why a link ended, which the stream will bring."""
        with suppress(TimeoutError):
            async with awake_timeout(self.window):
                await self._stopped.wait()
        return self.halt or refuse(Code.NOT_LIVE, f"{self.link.id} has ended", "Stop.").refusal

    def end(self, why: Refusal, by_holder: bool = False) -> None:
        if self.halt is None:
            self._by_holder, self.halt = by_holder, why
            for loop in {loop for loop, _ in self._scopes.copy().values()}:
                with suppress(RuntimeError):  # it has closed
                    loop.call_soon_threadsafe(self._cancel_on, loop)

    def _cancel_on(self, loop: asyncio.AbstractEventLoop) -> None:
        """Cancel all scopes in one step, so that no second cancellation cuts a clean-up short."""
        for scope, (its_loop, always) in self._scopes.copy().items():
            if its_loop is loop and (always or not self._by_holder):
                del self._scopes[scope]
                scope.reschedule(loop.time())

    @asynccontextmanager
    async def cancelling(self, even_if_by_holder: bool) -> AsyncIterator[None]:
        """Cancel the block when the chain halts, and raise `Refused` instead."""
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as scope:
                self._scopes[scope] = (loop, even_if_by_holder)
                try:
                    if self.halt:
                        self._cancel_on(loop)
                    yield
                finally:
                    self._scopes.pop(scope, None)
        except TimeoutError:
            if scope.expired() and self.halt:
                raise Refused(self.halt) from None
            raise

    async def run(self, connection: Connection, records: RecordCache, key_id: str | None) -> None:
        while self.halt is None:
            try:
                await self._listen(connection, records, key_id)
            except Refused as error:
                if error.code in (Code.REVOKED, Code.NOT_LIVE, Code.NOT_FOUND, Code.STALE_CLAIM):
                    self.end(error.refusal)
            except NotVerified as error:
                _log.warning("The chain of %s does not verify: %s", self.link.id, error)
                self._silence = None
                await asyncio.sleep(2)
            except (Unreachable, TimeoutError):
                pass  # `require_live` refuses calls once the outage outlasts the window
            finally:
                self._silence = None
            if self.halt is None:
                await asyncio.sleep(0.1)
        self.ready.set()
        self._stopped.set()

    async def _listen(
        self, connection: Connection, records: RecordCache, key_id: str | None
    ) -> None:
        max_silence, every = 0.75 * self.window, min(max(self.window / 5, 0.1), 2)
        stream = connection.chains.follow(WatchedLink(link=self.link.id, every=every, key=key_id))
        async with asyncio.timeout(max_silence) as silence, aclosing(stream):
            self._silence, self._silent_at = silence, elapsed() + max_silence
            async for update, read_at, _ in stream:
                if (status := update.status) is None:
                    raise NotVerified("the service sent no status")
                if status.halt:
                    self.end(status.halt, status.state in _ENDED_BY_HOLDER)
                    return
                require_claim(self.link.replace(claim=status.claim), self.link.claim)
                if not self._is_current(status):
                    verified = await verified_chain(connection, records, self.link.id)
                    require_claim(verified.chain[-1], self.link.claim)
                    self.link, self.policy = verified.chain[-1], verified.policy or self.policy
                    async with self._reloaded:
                        self._reloaded.notify_all()
                if self._is_current(status):
                    self._confirmed, self.pause = read_at, status.pause
                    self.ready.set()
                    self._silent_at = read_at + max_silence
                    self.reset_stream_timeout()

    def _is_current(self, status: ChainStatus) -> bool:
        return (status.policy, status.due) == (self.policy.digest, self.link.due)
