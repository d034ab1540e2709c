"""The inside of a guard: what it can decide by itself, and its line to the service."""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...core.authority import Footprint
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import InvalidInput
from ...core.base.ids import is_grant
from ...core.crypto.attachments import Attachment
from ...core.evidence.bundle_check import VerifiedChain
from ...core.protocol.batch import SignedCommand
from ...core.protocol.commands.actions import MOST_UNDELIVERED
from ...core.protocol.outcomes import Outcome
from ...core.redaction.call_secrets import redacted_refusal
from ...core.rules.actions import needs_the_service, require_not_completed, ruling_on
from ...core.state.action import UNSETTLED, ActionRecord, ActionState
from ...core.terms.action_terms import cost_of
from ...core.terms.call_identity import Call
from ...core.terms.chains import Holding
from ...core.views.guard_replies import Salts
from ...core.views.replies import Page
from .._transport.connection import Connection
from .._transport.session import Session
from .._transport.signer import fresh_key, now
from ..errors import Unreachable
from .batcher import Courier, require_sendable
from .deliveries import Deliveries
from .reporter import Reporter
from .symlinks import HERE, Folders, require_links_permitted
from .watch import ChainWatch

_log = logging.getLogger(__name__)
_LAST_WORDS = 10  # seconds


@dataclass(frozen=True)
class Manner:
    observe: bool = False
    confirm_within: float = 10

    def __post_init__(self) -> None:
        if not 0.5 <= self.confirm_within <= 3600:
            raise InvalidInput("confirm_within must be from 0.5 to 3600 seconds")


class Gate:
    def __init__(self, session: Session, verified: VerifiedChain, manner: Manner) -> None:
        link, policy = verified.chain[-1], verified.policy
        self.authorities = [each.authority for each in verified.chain]
        """Of each link in the chain."""
        self.background, self.signer = session.background, session.signer
        self.observes = manner.observe
        self.claim = link.claim
        self.inherited: dict[str, str] = {}
        """The actions that earlier receivers of this handoff took, by their calls' identity."""
        self.patience: float | None = None
        """Seconds after which a call that waits for approval raises `Pending`."""
        self.salts: dict[str, Salts] = {}
        self.deliveries = Deliveries()
        self.token = object()
        """Stands for this guard in `deliveries`, which may outlive it."""
        self.interrupted = False
        """Whether its caller may do its work over, so that the same calls again are retries."""
        self.watch = ChainWatch(link, policy, manner.confirm_within)
        self._records = session.records
        self._courier = Courier(self.background.connection)
        self._reporter = Reporter(self.background.connection, link.id, manner.observe)
        self._watching: Future[None] | None = None
        self._reporting: Future[None] | None = None

    @property
    def link(self) -> Holding:
        return self.watch.link

    async def inherit(self, connection: Connection) -> list[ActionRecord]:
        """What earlier attempts did, or may have done, oldest first. None of it is done again."""
        states = list(map(str, (ActionState.DONE, ActionState.PRESUMED, *UNSETTLED)))
        query = {"under": self.link.id, "state": states, "limit": 200}
        earlier = await connection.all(Page[ActionRecord], "/v1/actions", **query)
        others = (each for each in reversed(earlier) if each.holder != self.link.holder)
        self.inherited = {each.terms.identity: each.id for each in others if each.terms.identity}
        return earlier[::-1]

    async def open(self, key: str | None = None, from_the_start: bool = False) -> None:
        """Returns once the chain is confirmed, or has been silent for too long.

        A caller that works `from_the_start` has seen no earlier result, so its calls are retries.
        """
        background, place = self.background, (self.link.id, self.claim)
        if from_the_start:
            background.deliveries[place], self.interrupted = self.deliveries, True
        self.deliveries = background.deliveries.setdefault(place, self.deliveries)
        self.deliveries.guards.add(self.token)
        self._watching = background.start(self.watch.run(background.connection, self._records, key))
        self._reporting = background.start(self._reporter.run())
        background.closers.add(self._cut_short)
        with suppress(TimeoutError):
            await asyncio.wait_for(background.run(self.watch.heard.wait()), self.watch.window)

    async def close(self) -> None:
        """Settlements and reports that are on their way get a little time."""
        if self._cut_short not in self.background.closers or not (
            self._watching and self._reporting
        ):
            return
        self.background.closers.discard(self._cut_short)
        self.finish(f"the guard of {self.link.id} is closed")
        self._watching.cancel()
        self.background.start(self._reporter.finish())
        await asyncio.sleep(0)  # so that cancelled calls can hand in their settlements
        delivered = self._leave()
        with suppress(TimeoutError, Unreachable, Refused):  # the client's outbox goes on trying
            async with asyncio.timeout(_LAST_WORDS):
                await self.background.settled(self.link.id)
                if delivered and is_grant(self.link.id):
                    await self._record_closing()
                await asyncio.shield(asyncio.wrap_future(self._reporting))

    async def _cut_short(self) -> None:
        """Its client closes while it is still open, as after Ctrl-C."""
        self.interrupted = True
        await self.close()

    def _leave(self) -> bool:
        """Returns whether the results that it delivered stay delivered."""
        deliveries, place = self.deliveries, (self.link.id, self.claim)
        claimed = deliveries.claimed_by(self.token)
        for action in claimed if self.interrupted else ():
            deliveries.release(action)
        deliveries.guards.discard(self.token)
        is_needed = deliveries.guards or deliveries.has_claims
        if not is_needed and self.background.deliveries.get(place) is deliveries:
            del self.background.deliveries[place]
        return bool(claimed) and not self.interrupted

    async def _record_closing(self) -> None:
        """A grant outlives processes, and the next one must not take its repeats for retries."""
        key, lost = fresh_key(), sorted(self.deliveries.lost.copy())[:MOST_UNDELIVERED]
        command = self.sign("close_guard", self.link.id, key, undelivered=lost)
        await self.background.run(self.background.connection.send(command))

    def finish(self, why: str) -> None:
        refusal = refuse(Code.NOT_LIVE, why, "Call tools only while the guard is open.").refusal
        self.watch.end(refusal, by_its_holder=True)

    def decides_alone(self, call: Call, folders: Folders | None = HERE) -> bool:
        """True if the call may run as it is, False if it must be reserved first; else `Refused`."""
        moment, link, policy = now(), self.watch.link, self.watch.policy
        try:
            self.watch.require_live()
            ruling = ruling_on(call.action, link, policy, moment)
            require_links_permitted(call.action, self.authorities, folders)
            require_not_completed(call, link)
        except Refused as no:
            return self.turn_down(call.action, no, call)
        cost = cost_of(call.action, call.counts)
        if self.observes or (call.read_only and not needs_the_service(cost, link, policy, ruling)):
            self._reporter.note(moment, call.action, call.bound)
            return True
        return False

    def turn_down(self, touched: Footprint, no: Refused, call: Call | None = None) -> bool:
        """In observe mode it returns True, for the call to run all the same."""
        no = self.refused(touched, no, call)
        if not self.observes:
            raise no from None
        _log.warning("Observed, and would have refused: %s", no.refusal.detail)
        return True

    def refused(self, touched: Footprint, error: Refused, call: Call | None = None) -> Refused:
        """Report a refusal, and return it without the call's secrets."""
        self._reporter.note(now(), touched, call.bound if call else {}, error.code)
        return redacted_refusal(error, call.secrets if call else ())

    def sign(
        self, verb: str, link: str, key: str, *attachments: Attachment, **fields: Any
    ) -> SignedCommand:
        command = self.signer.command(verb, attachments, key, link=link, **fields)
        require_sendable(command)
        return command

    async def send(self, link: str, key: str, command: SignedCommand) -> Outcome:
        """For the background's loop."""
        return await self._courier.send(link, key, command)
