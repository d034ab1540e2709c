"""A guard's internal state: its local decisions, and its connection to the service."""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ...core.authority import ActionScope
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import digest
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_grant
from ...core.crypto.attachments import Attachment
from ...core.evidence.bundle_check import VerifiedChain
from ...core.policy import CallView, Policy, Ruling
from ...core.protocol.batch import SignedCommand
from ...core.protocol.commands.actions import MAX_UNDELIVERED
from ...core.protocol.outcomes import Outcome
from ...core.rules.actions import (
    evaluate_action,
    needs_the_service,
    require_not_completed,
    restrictions_met,
)
from ...core.state.action import UNSETTLED, ActionRecord, ActionState
from ...core.terms.action_terms import cost_of
from ...core.terms.call_identity import Call, identity
from ...core.terms.call_secrets import redacted_refusal
from ...core.terms.chains import Delegation
from ...core.views.replies import Page, Salts
from .._transport.clock import awake_timeout, stalled
from .._transport.connection import Connection
from .._transport.records import RecordCache
from .._transport.signer import new_idempotency_key, now
from ..errors import Unreachable
from .background import Background
from .batcher import CommandBatcher, require_sendable
from .deliveries import Deliveries
from .folders import LOCAL_FOLDERS, Folders
from .reporter import Reporter
from .symlinks import reached_paths, require_symlinks_permitted, with_link_targets
from .waiting import Wait, awaiting
from .watch import ChainWatch

_log = logging.getLogger(__name__)
_CLOSE_TIMEOUT = 10  # seconds
_ASK_TIMEOUT, _ASK_PAUSE = 5, 0.01  # seconds
_STALL = 0.5  # seconds; after a longer one, an outage may have ended unnoticed


@dataclass(frozen=True)
class GuardOptions:
    observe: bool = False
    confirm_within: float = 10
    conversation: str | None = None
    """Which of the many conversations under a grant the guard works for."""

    def __post_init__(self) -> None:
        if not 0.5 <= self.confirm_within <= 3600:
            raise InvalidInput("confirm_within must be from 0.5 to 3600 seconds")


class GuardState:
    def __init__(
        self,
        background: Background,
        records: RecordCache,
        verified: VerifiedChain,
        options: GuardOptions,
    ) -> None:
        link, policy = verified.chain[-1], verified.policy
        self.authorities = [each.authority for each in verified.chain]
        """The authority of each link in the chain."""
        self.background, self.signer = background, background.connection.signer
        self.observes, self.conversation = options.observe, options.conversation
        self.conversation_id = options.conversation and digest(options.conversation.encode())
        self.claim = link.claim
        self.inherited: dict[str, str] = {}
        """The actions that earlier receivers of this handoff took, by their calls' identity."""
        self.approval_timeout: float | None = None
        """Seconds after which a call that waits for approval raises `Pending`."""
        self.salts: dict[str, Salts] = {}
        self.deliveries = Deliveries()
        self.token = object()
        """Identifies this guard in `deliveries`, which may outlive it."""
        self.interrupted = False
        """Whether the caller may run its work again, so that the same calls count as retries."""
        self.watch = ChainWatch(link, policy, options.confirm_within)
        self._records = records
        self._observed: set[str] = set()
        self._batcher = CommandBatcher(self.background.connection)
        self._reporter = Reporter(self.background.connection, link.id, options.observe)
        self._watching: Future[None] | None = None
        self._reporting: Future[None] | None = None
        self._asking: Future[bool] | None = None
        self._unanswered_at: float | None = None
        """What `stalled` returned when the service was last asked in vain, during this outage."""

    @property
    def link(self) -> Delegation:
        return self.watch.link

    async def inherit(self, connection: Connection) -> list[ActionRecord]:
        """Load what earlier attempts did or may have done, oldest first, so none of it repeats."""
        states = list(map(str, (ActionState.DONE, ActionState.PRESUMED, *UNSETTLED)))
        query = {"under": self.link.id, "state": states, "limit": 200}
        earlier = await connection.all(Page[ActionRecord], "/v1/actions", **query)
        others = (each for each in reversed(earlier) if each.holder != self.link.holder)
        self.inherited = {each.terms.identity: each.id for each in others if each.terms.identity}
        return earlier[::-1]

    async def open(self, key_id: str | None = None, from_the_start: bool = False) -> None:
        """Start watching the chain, and wait until it is confirmed or the wait times out.

        A caller that works `from_the_start` has seen no earlier result, so its calls are retries.
        """
        background, slot = self.background, (self.link.id, self.claim)
        if from_the_start:
            background.deliveries[slot], self.interrupted = self.deliveries, True
        self.deliveries = background.deliveries.setdefault(slot, self.deliveries)
        self.deliveries.guards.add(self.token)
        self.deliveries.until = self.link.authority.expires
        background.drop_expired_deliveries()
        watching = self.watch.run(background.connection, self._records, key_id)
        self._watching = background.start(watching)
        self._reporting = background.start(self._reporter.run())
        background.closers.add(self._interrupt)
        with suppress(TimeoutError):
            await asyncio.wait_for(background.run(self.watch.ready.wait()), self.watch.window)

    async def close(self) -> None:
        """Stop the guard, and wait briefly for settlements and reports that are being sent."""
        if not (self._interrupt in self.background.closers and self._watching and self._reporting):
            return
        self.background.closers.discard(self._interrupt)
        is_over = self.watch.halt is not None and not is_grant(self.link.id)
        self.finish(f"the guard of {self.link.id} is closed")
        self._watching.cancel()
        self.background.start(self._reporter.finish())
        await asyncio.sleep(0)  # so that cancelled calls can queue their settlements
        delivered = self._leave_deliveries(is_over)
        with suppress(TimeoutError, Unreachable, Refused):  # the client's outbox keeps trying
            async with awake_timeout(_CLOSE_TIMEOUT):
                await self.background.wait_until_settled(self.link.id)
                if delivered and is_grant(self.link.id):
                    await self._record_closing()
                await asyncio.shield(asyncio.wrap_future(self._reporting))

    async def _interrupt(self) -> None:
        """Close a guard that is still open when its client closes, as after Ctrl-C."""
        self.interrupted = True
        await self.close()

    def _leave_deliveries(self, is_over: bool) -> bool:
        """Leave the shared deliveries. Return whether this guard's results stay delivered."""
        deliveries, slot = self.deliveries, (self.link.id, self.claim)
        claimed = deliveries.claimed_by(self.token)
        for action in claimed if self.interrupted else ():
            deliveries.release(action)
        deliveries.guards.discard(self.token)
        is_needed = deliveries.guards or (deliveries.has_claims and not is_over)
        if not is_needed and self.background.deliveries.get(slot) is deliveries:
            self.background.deliveries.pop(slot, None)
        return bool(claimed) and not self.interrupted

    async def _record_closing(self) -> None:
        """Record the close, so that the grant's next process can tell repeats from retries."""
        key, lost = new_idempotency_key(), sorted(self.deliveries.lost.copy())[:MAX_UNDELIVERED]
        command = self.sign(
            "close_guard", self.link.id, key, conversation=self.conversation_id, undelivered=lost
        )
        await self.background.run(self.background.connection.send(command))

    def finish(self, why: str) -> None:
        refusal = refuse(Code.NOT_LIVE, why, "Call tools only while the guard is open.").refusal
        self.watch.end(refusal, by_holder=True)

    async def confirm(self, wait: Wait = awaiting) -> None:
        """If the last confirmation is stale, wait briefly for a new one. Check liveness after it.

        The service may be well, and this process may have stalled.
        """
        # A loop, since it may stall once more before this call goes on.
        while self.watch.is_stale and self.background.is_running:
            if (asking := self._asking) is None or asking.done():
                asking = self._asking = self.background.start(self._ask_again())
            if not await wait(asking):
                return
        self._unanswered_at = None

    async def require_confirmed(self, wait: Wait) -> None:
        """Check again a call that was allowed, and may since have met a stall or an outage."""
        await self.confirm(wait)
        if self.watch.halt or self.watch.is_stale:  # a pause does not stop what is reserved
            self.watch.require_live()

    async def _ask_again(self) -> bool:
        """Return whether the service answered in time. Runs on the background loop."""
        began, unanswered_at = stalled(), self._unanswered_at
        if unanswered_at is not None and began - unanswered_at < _STALL:
            return False  # the watch has kept trying since, so waiting would only slow each call
        with suppress(TimeoutError, asyncio.CancelledError):  # a closing client cancels it
            async with awake_timeout(min(self.watch.window, _ASK_TIMEOUT)):
                self.watch.reset_stream_timeout()
                while self.watch.is_stale:  # noqa: ASYNC110 - rare and brief
                    await asyncio.sleep(_ASK_PAUSE)
                return True
        self._unanswered_at = began
        return False

    async def decide(self, call: Call, folders: Folders | None, wait: Wait = awaiting) -> bool:
        await self.confirm(wait)
        return self.decides_locally(call, folders)

    def decides_locally(self, call: Call, folders: Folders | None = LOCAL_FOLDERS) -> bool:
        """Return True if the call may run now, False if it must be reserved. Raises `Refused`."""
        moment, link, policy = datetime.now(UTC), self.watch.link, self.watch.policy
        try:
            if self.observes:
                self._require_first_time(call)
            self.watch.require_live()
            view = _view(call, policy, folders) if policy.call_rules else None
            decision = evaluate_action(call.action, link, policy, moment, call=view)
            require_symlinks_permitted(call.action, self.authorities, folders)
            require_not_completed(call, link)
        except Refused as error:
            # A suggested authority is built from what is observed.
            scope = with_link_targets(call.action, folders) if self.observes else call.action
            return self.refuse_call(scope, error, call)
        cost = cost_of(call.action, call.counts)
        is_local = call.read_only and not needs_the_service(cost, link, policy, decision)
        if is_local or self.observes:
            self._reporter.note(moment, call.action, call.bound, counts=call.counts)
            return True
        return False

    def _require_first_time(self, call: Call) -> None:
        """Predict the refusal of a repeat. When enforcing, the service's record decides that."""
        if call.at_most_once and not call.key:
            if (same := identity(call, self.conversation or "")) in self._observed:
                detail = f"this call of {call.action.capability} repeats an earlier one"
                raise refuse(Code.ALREADY_EXISTS, detail, "Set repeatable in its binding.")
            self._observed.add(same)

    def evaluate(self, call: Call, folders: Folders | None = LOCAL_FOLDERS) -> Ruling:
        """Return the current policy's decision on a call. Raises `Refused`."""
        policy = self.watch.policy
        view = _view(call, policy, folders)
        return evaluate_action(call.action, self.link, policy, now(), call=view)

    def restrictions_met(
        self, call: Call, policy: Policy, folders: Folders | None
    ) -> tuple[str, ...]:
        if not policy.call_rules:  # as is usual; every write asks this twice
            return ()
        return restrictions_met(_view(call, policy, folders), self.link, policy)

    def refuse_call(self, scope: ActionScope, error: Refused, call: Call | None = None) -> bool:
        """Report a refusal and raise it. In observe mode, return True to let the call run."""
        error = self.report_refusal(scope, error, call)
        if not self.observes:
            raise error from None
        _log.warning("Observed, and would have refused: %s", error.refusal.reason)
        return True

    def report_refusal(
        self, scope: ActionScope, error: Refused, call: Call | None = None, by_service: bool = False
    ) -> Refused:
        """Report a refusal, and return it without the call's secrets."""
        bound, counts = (call.bound, call.counts) if call else ({}, None)
        error = redacted_refusal(error, call.secrets if call else ())
        self._reporter.note(now(), scope, bound, error.refusal, counts, by_service)
        return error

    def sign(
        self, verb: str, link: str, key: str, *attachments: Attachment, **fields: Any
    ) -> SignedCommand:
        command = self.signer.command(verb, attachments, key, link=link, **fields)
        require_sendable(command)
        return command

    async def send(self, link: str, key: str, command: SignedCommand) -> Outcome:
        """Send a command in the next batch. Runs on the background loop."""
        return await self._batcher.send(link, key, command)


def _view(call: Call, policy: Policy, folders: Folders | None) -> CallView:
    # With every default, since the call may have been bound under a policy that read fewer.
    action = call.action.replace(arguments=(call.v1_action or call.action).arguments)
    return CallView(action, reached_paths(call.action, policy, folders))
