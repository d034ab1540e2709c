"""Running a tool at most once: reserve, run, settle; or find out what became of it before.

It is written once for async and sync tools. For a sync one, nothing in it ever suspends.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import ids
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.crypto.attachments import Attachment
from ...core.policy import needed
from ...core.redaction.filter import redacted
from ...core.rules.actions import ruling_on
from ...core.state.action import CAME_TO_NOTHING, UNRESERVED, UNSETTLED, ActionRecord, ActionState
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import Call, idempotency_key
from ...core.tools.bindings import unbound
from ...core.tools.results import reports_error
from .._transport.signer import fresh_key, now
from ..errors import NothingHappened, OutcomeUnknown, Pending, Unreachable
from ..values import restored
from .deliveries import if_not_delivered
from .earlier_actions import EarlierActions, Wait
from .outbox import reserved_by
from .settlement import Settlements
from .state import Gate
from .symlinks import HERE, Folders, require_links_permitted

_log = logging.getLogger(__name__)
_RESERVING_LIFE = timedelta(minutes=10)  # one that applies late holds budget for nothing
_OVERTAKEN = (Code.WRONG_STATE, Code.STALE_POLICY, Code.DEADLINE_PASSED)
_NO_EFFECT = object()  # in place of a result: that action came to nothing, so make another


@dataclass(frozen=True)
class Tool:
    """One call of a tool, ready to be made."""

    run: Callable[[], Awaitable[Any]]
    bind: Callable[[], Call]
    returns: Callable[[], Any] = lambda: Any
    """Its return type."""
    check: Callable[[], Awaitable[Any]] | None = None
    used: Callable[[Any], Mapping[str, Any]] | None = None
    folders: Folders | None = HERE
    """None if it runs on another machine."""


@dataclass
class Once:
    gate: Gate
    wait: Wait
    tool: Tool
    call: Call
    earlier: EarlierActions = field(init=False)
    settlements: Settlements = field(init=False)
    terms: ActionTerms = field(init=False)
    arguments: Attachment = field(init=False)

    async def run(self) -> Any:
        call, gate, link = self.call, self.gate, self.gate.link
        self.earlier = EarlierActions(gate, self.wait, call)
        salts = await self.earlier.salts(link.id)
        if salts.link is None:
            raise refuse(Code.NOT_LIVE, f"{link.id} has ended", "Stop.")
        try:
            self.terms, self.arguments = ActionTerms.signing(call, link.authority, salts.link)
            base = idempotency_key(call, link.holder, salts.link, salts.signer)
        except InvalidInput as error:
            raise self._turned_down(unbound(call.action.capability, error)) from None
        self.settlements = Settlements(gate, self.wait, call, name=base)
        await self.settlements.after_earlier_ones()
        if not call.at_most_once:
            return await self._run_again()
        action = await self.earlier.inherited(salts.link)
        if action and (result := await self._follow(action)) is not _NO_EFFECT:
            return result
        if salts.has_v1_actions:
            for action in await self.earlier.from_release_1():
                if (result := await self._follow(action)) is not _NO_EFFECT:
                    return result
        return await self._attempts(base)

    async def _run_again(self) -> Any:
        """A repeat is wanted. A retry still takes up the result or the approval that it missed."""
        gate, name, action = self.gate, self.settlements.name, None
        if (result := gate.deliveries.missed.pop(name, _NO_EFFECT)) is not _NO_EFFECT:
            if_not_delivered(partial(gate.deliveries.missed.__setitem__, name, result))
            return result
        if action_id := gate.deliveries.pending.pop(name, None):
            action = await self.earlier.read(action_id)
        elif ruling_on(self.call.action, gate.link, gate.watch.policy, now()).needs:
            action = await self.earlier.awaiting_approval(self.terms)
        if action and (result := await self._follow(action)) is not _NO_EFFECT:
            return result
        return await self._attempts(fresh_key())

    async def _attempts(self, base: str) -> Any:
        """An attempt that came to nothing is followed by the next, under a key of its own."""
        signer, attempts = self.gate.signer, count(1)
        while True:
            key = f"{base}:{next(attempts)}"
            action_id = ids.action_id(signer.tenant, signer.name, key)
            if await self._reserved("reserve", key, action_id, self.arguments, terms=self.terms):
                return await self._execute(action_id, self.terms)
            if (result := await self._follow(await self.earlier.read(action_id))) is not _NO_EFFECT:
                return result

    async def _follow(self, action: ActionRecord) -> Any:
        """Go on from where an action with this call's identity has got to."""
        if action.state in CAME_TO_NOTHING:
            return _NO_EFFECT
        if not await self.earlier.is_this_call(action):
            if action.state is ActionState.DENIED:
                return _NO_EFFECT  # so a call that was turned down can be corrected
            raise self._key_reused(action)
        if action.state in UNRESERVED:
            if await self._approved_and_redeemed(action):
                return await self._execute(action.id, action.terms)
            action = await self.earlier.read(action.id)
        if action.state is ActionState.DENIED:
            raise refuse(Code.DENIED, f"{action.id} is denied; {action.last}", "Do not do it.")
        if not self.call.at_most_once:
            return _NO_EFFECT  # another call used the approval
        action = await self._checked(action)
        return _NO_EFFECT if action.state in CAME_TO_NOTHING else await self._recorded(action)

    def _key_reused(self, earlier: ActionRecord) -> Refused:
        """The service would advise a new key, which is just what pays twice."""
        undo = f" To withdraw it: handoff settle {earlier.id} --not-done"
        return refuse(
            Code.KEY_REUSED,
            f"the key {quoted(redacted(self.call.key, self.call.secrets))} belongs to {earlier.id},"
            f" which is {earlier.state}; its approval and result are for other values",
            f"Compare with `handoff show {earlier.id}`, and repeat those values exactly."
            + undo * (earlier.state in UNRESERVED),
        )

    async def _reserved(
        self, verb: str, key: str, action_id: str, *attachments: Attachment, **fields: Any
    ) -> bool:
        """True if this very command has reserved the action, so that the tool may run."""
        gate, link = self.gate, self.gate.link.id
        fields |= {"life": _RESERVING_LIFE, "claim": gate.claim}
        try:
            command = gate.sign(verb, link, key, *attachments, **fields)
        except InvalidInput as error:
            raise self._turned_down(unbound(self.call.action.capability, error)) from None
        outcome = None
        try:
            outcome = await self.wait(gate.background.start(gate.send(link, key, command)))
            if not reserved_by(command, outcome):
                return False
            if not outcome.repeat:
                return True
            # The first answer was lost, so the reservation may have run out since.
            if (await self.earlier.read(action_id)).state is ActionState.RESERVED:
                return True
        except Refused as error:
            if error.code == Code.KEY_REUSED:
                return False  # the service compares spellings, and `_follow` compares values
            raise self._turned_down(error) from None
        except BaseException as error:
            if outcome or not isinstance(error, Unreachable) or error.key:  # it may have arrived
                self.settlements.give_back(link, key, command, action_id)
            if isinstance(error, Unreachable):
                raise Unreachable(f"The tool did not run, so call it again. {error}") from None
            raise
        self.settlements.give_back(link, key, command, action_id)
        await self.settlements.after_earlier_ones()
        return False

    def _turned_down(self, error: Refused) -> Refused:
        return self.gate.refused(self.call.action, error, self.call)

    async def _approved_and_redeemed(self, action: ActionRecord) -> bool:
        link = self.gate.link.id
        if action.link != link:
            # An approval holds under one link. Asking anew must not leave two that could be used.
            reason = f"it is asked for again under {link}"
            self.settlements.settle(action.link, action.id, "not_done", reason=reason)
            await self.settlements.after_earlier_ones()
            return False
        if action.state is ActionState.WAITING:
            _log.warning("Waiting for %s: handoff approve %s", needed(action.needed), action.id)
            action = await self._answered(action)
        if action.state is ActionState.EXPIRED:
            detail = f"nobody approved {action.id} in time"
            raise refuse(Code.DEADLINE_PASSED, detail, "Call it again to ask once more.")
        if action.state is ActionState.VOIDED and action.last.actor:
            raise refuse(Code.WRONG_STATE, f"{action.id} is voided; {action.last}", "Leave it.")
        if action.state is not ActionState.APPROVED:
            return False
        try:
            return await self._reserved("redeem", fresh_key(), action.id, action=action.id)
        except Refused as error:
            if error.code not in _OVERTAKEN:
                raise
        await self.earlier.fetch(self._once_no_longer(action))
        return False

    async def _answered(self, action: ActionRecord) -> ActionRecord:
        deliveries = self.gate.deliveries
        deliveries.awaited.add(action.id)
        try:
            return await self.earlier.fetch(self._once_no_longer(action, self.gate.patience))
        except BaseException:
            if not self.call.at_most_once:
                deliveries.pending[self.settlements.name] = action.id
            raise
        finally:
            deliveries.awaited.discard(action.id)

    async def _once_no_longer(
        self, action: ActionRecord, timeout: float | None = None
    ) -> ActionRecord:
        """The action, once it has left its present state. For the background's loop."""
        get, path, later = self.gate.background.connection.get, f"/v1/actions/{action.id}", action
        try:
            async with asyncio.timeout(timeout):
                while later.state is action.state:
                    later = await get(ActionRecord, path, unless=action.state)
        except TimeoutError:
            raise Pending(action) from None
        return later

    async def _execute(self, action_id: str, terms: ActionTerms) -> Any:
        call, gate, settlements = self.call, self.gate, self.settlements
        settle = partial(settlements.settle, gate.link.id, action_id)
        try:
            if halt := gate.watch.halt:
                raise Refused(halt)
            if self.tool.bind() != call:
                detail = f"the arguments have changed since {action_id} was checked and approved"
                raise refuse(Code.STALE_DIGEST, detail, "Call it again, and leave them alone.")
            # A link may have changed while the call waited.
            require_links_permitted(call.action, gate.authorities, self.tool.folders)
        except Exception as error:
            # A reason is kept for good, so it names no argument.
            why = error.code if isinstance(error, Refused) else type(error).__name__
            await settlements.heard(settle("not_done", reason=f"the tool never started ({why})"))
            raise
        if not call.read_only:
            gate.deliveries.missed.clear()
        try:
            result = await self.tool.run()
        except BaseException as error:
            # Only the type: a reason is kept for good, and an error's text may hold a secret.
            reason = f"the tool stopped with {type(error).__name__}"
            unsure = "done" if call.read_only else "unknown"
            outcome = "not_done" if isinstance(error, NothingHappened) and error._fresh else unsure
            settling = settle(outcome, reason=reason)
            if isinstance(error, Exception):
                await settlements.heard(settling)
            raise
        if reports_error(result, call.action.arguments, call.read_only):
            is_free = call.read_only and not (terms.amount or terms.counts)
            outcome = "not_done" if is_free else "unknown"
            await settlements.heard(settle(outcome, reason="the tool returned an error"))
            return result
        undo = self._delivering(action_id, result)  # before an equal call can see it as done
        try:
            await settlements.heard(
                settlements.settle_as_done(gate.link.id, action_id, terms, result, self.tool.used)
            )
        except BaseException:
            undo()
            raise
        if_not_delivered(undo)
        return result

    def _delivering(self, action_id: str, result: Any) -> Callable[[], None]:
        """Count the result as delivered. Returns the way to take that back."""
        call, deliveries = self.call, self.gate.deliveries
        if call.key or call.read_only:
            return lambda: None
        if not call.at_most_once:
            return partial(deliveries.missed.__setitem__, self.settlements.name, result)
        deliveries.claim(action_id, self.gate.token)
        return partial(deliveries.release, action_id)

    async def _checked(self, action: ActionRecord) -> ActionRecord:
        """Let the tool's check settle it, if there is one and it can tell."""
        if not (self.tool.check and action.state in UNSETTLED):
            return action
        try:
            result = await self.tool.check()
        except NothingHappened:
            if action.state is ActionState.RESERVED:
                return action  # whoever reserved it may still be about to do it
            reason = "its check found nothing"
            self.settlements.settle(action.link, action.id, "not_done", reason=reason)
        except Exception as error:
            _log.warning("The check for %s failed with %s", action.id, type(error).__name__)
            raise OutcomeUnknown(action) from error
        else:
            # False or an empty list may mean no, but not that it never will.
            if not result or reports_error(result, self.call.action.arguments, read_only=False):
                return action
            self.settlements.settle_as_done(
                action.link, action.id, action.terms, result, self.tool.used, "its check found it"
            )
        await self.settlements.after_earlier_ones()
        return await self.earlier.read(action.id)

    async def _recorded(self, action: ActionRecord) -> Any:
        if action.state is not ActionState.DONE:
            raise OutcomeUnknown(action)
        recorded = await self.earlier.result(action)
        try:
            result = restored(recorded, self.tool.returns())
        except InvalidInput as error:
            raise self.earlier.already_done(action, str(error), recorded) from None
        if not self.call.key:
            deliveries = self.gate.deliveries
            is_repeat = await self.earlier.was_delivered_earlier(action)
            if is_repeat or not deliveries.claim(action.id, self.gate.token):
                why = "an earlier call got its result"
                raise self.earlier.already_done(action, why, recorded)
            if_not_delivered(partial(deliveries.release, action.id))
        level = logging.INFO if self.call.key else logging.WARNING  # a key shows that it is meant
        _log.log(level, "%s is done already; returning its recorded result.", action.id)
        return result
