"""Running a tool at most once: reserve, run and settle, or reuse an earlier attempt's outcome.

The same code serves async and sync tools. For a sync tool, nothing in it ever suspends.
"""

import asyncio
import logging
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import ids
from ...core.base.errors import InvalidInput
from ...core.base.text import quoted
from ...core.crypto.attachments import Attachment
from ...core.policy import Policy, arguments_read, describe_needs
from ...core.redaction.filter import redacted
from ...core.state.action import RETRYABLE, UNRESERVED, UNSETTLED, ActionRecord, ActionState
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import Call, idempotency_key
from ...core.terms.tagged_json import omitted_from
from ...core.tools.bindings import unbound
from ...core.tools.results import reports_error
from ...core.views.replies import Problem
from .._transport.signer import new_idempotency_key
from ..errors import NothingHappened, OutcomeUnknown, Pending, Unreachable
from ..lookups import next_state
from ..values import restore_result
from .background import is_reserved_by
from .deliveries import on_delivery_failure
from .earlier_actions import EarlierActions
from .execution import Execution, Tool
from .settlement import Settlements
from .state import GuardState
from .waiting import Wait

_log = logging.getLogger(__name__)
_RESERVING_LIFE = timedelta(minutes=10)  # short, since a late reservation ties up budget
_APPROVAL_OUTDATED = (Code.WRONG_STATE, Code.STALE_POLICY, Code.DEADLINE_PASSED)
_NO_EFFECT = object()  # returned in place of a result: the action had no effect, so make another


def refusal_of(action: ActionRecord) -> Refused | None:
    """Return why an action that waited for approval will not run, if a person's choice is why."""
    if action.state is ActionState.DENIED:
        return refuse(Code.DENIED, f"{action.id} is denied; {action.last}", "Do not do it.")
    if action.state is ActionState.EXPIRED:
        detail = f"nobody approved {action.id} in time"
        return refuse(Code.DEADLINE_PASSED, detail, "Call it again to ask once more.")
    if action.state is ActionState.VOIDED and action.last.actor:
        return refuse(Code.WRONG_STATE, f"{action.id} is voided; {action.last}", "Leave it.")
    return None


@dataclass
class AtMostOnceCall:
    state: GuardState
    wait: Wait
    tool: Tool
    call: Call
    earlier: EarlierActions = field(init=False)
    settlements: Settlements = field(init=False)
    policy: Policy = field(init=False)
    """The policy that the terms were made for."""
    terms: ActionTerms = field(init=False)
    arguments: Attachment = field(init=False)

    async def run(self) -> Any:
        if self.state.conversation and not self.call.key:
            self.call = replace(self.call, conversation=self.state.conversation)
        call, state, link = self.call, self.state, self.state.link
        self.earlier = EarlierActions(state, self.wait, call)
        salts = await self.earlier.salts(link.id)
        if salts.link is None:
            raise self._report_refusal(Refused(await self.earlier.fetch(state.watch.why_ended())))
        self._make_terms(salts.link)
        try:
            base = idempotency_key(call, link.holder, salts.link, salts.signer)
        except InvalidInput as error:
            raise self._report_refusal(unbound(call.action.capability, error)) from None
        self.settlements = Settlements(state, self.wait, call, name=base)
        await self.settlements.wait_for_earlier()
        if not call.at_most_once:
            return await self._run_repeatable()
        action = await self.earlier.inherited(salts.link)
        if action and (result := await self._continue_from(action)) is not _NO_EFFECT:
            return result
        if salts.has_v1_actions and not call.conversation:
            for action in await self.earlier.from_release_1():
                if (result := await self._continue_from(action)) is not _NO_EFFECT:
                    return result
        return await self._run_attempts(base)

    def _make_terms(self, link_salt: str) -> None:
        call, state = self.call, self.state
        self.policy = state.watch.policy
        read = arguments_read(self.policy, call.action.capability)
        matched = state.restrictions_met(call, self.policy, self.tool.folders)
        if omitted_from(call.action.arguments) and state.evaluate(call, self.tool.folders).needs:
            raise self._too_large_to_approve()
        try:
            self.terms, self.arguments = ActionTerms.from_call(
                call, state.link.authority, link_salt, self.policy.digest, read, matched
            )
        except InvalidInput as error:
            raise self._report_refusal(unbound(call.action.capability, error)) from None

    def _too_large_to_approve(self) -> Refused:
        action = self.call.action
        name = quoted(omitted_from(action.arguments)[0])
        why = f"{name} is too large to show to its approver; keep the arguments below 1 MiB"
        return self._report_refusal(unbound(action.capability, why))

    async def _run_repeatable(self) -> Any:
        """Run a call that may repeat. A retry still gets the result or approval that it missed."""
        state, name, action = self.state, self.settlements.name, None
        if (result := state.deliveries.missed.pop(name, _NO_EFFECT)) is not _NO_EFFECT:
            on_delivery_failure(partial(state.deliveries.missed.__setitem__, name, result))
            return result
        if action_id := state.deliveries.pending.pop(name, None):
            action = await self.earlier.read(action_id)
        elif state.evaluate(self.call, self.tool.folders).needs:
            action = await self.earlier.awaiting_approval(self.terms)
        if action and (result := await self._continue_from(action)) is not _NO_EFFECT:
            return result
        return await self._run_attempts(new_idempotency_key())

    async def _run_attempts(self, base: str) -> Any:
        """Try numbered idempotency keys in turn, skipping earlier attempts that had no effect."""
        signer, attempts = self.state.signer, count(1)
        while True:
            key = f"{base}:{next(attempts)}"
            action_id = ids.action_id(signer.tenant, signer.name, key)
            if await self._request(key, action_id):
                return await self._execute(action_id, self.terms)
            action = await self.earlier.read(action_id)
            if (result := await self._continue_from(action)) is not _NO_EFFECT:
                return result

    async def _request(self, key: str, action_id: str) -> bool:
        """Send a reserve. If the policy has changed, make the terms again for the new one."""
        while True:
            try:
                return await self._reserve(
                    "reserve", key, action_id, self.arguments, terms=self.terms
                )
            except Refused as error:
                if error.code != Code.STALE_POLICY:
                    raise
                if not await self.earlier.fetch(self.state.watch.has_replaced(self.policy)):
                    raise self._report_refusal(error) from None
            self._make_terms(self.state.salts[self.state.link.id].link or "")

    async def _continue_from(self, action: ActionRecord) -> Any:
        """Continue from the state of an existing action that has this call's identity."""
        if action.state in RETRYABLE:
            return _NO_EFFECT
        if not await self.earlier.is_this_call(action):
            if action.state is ActionState.DENIED:
                return _NO_EFFECT  # so that a denied call can be corrected
            raise self._report_refusal(self._key_reused(action))
        if action.state in UNRESERVED:
            if await self._redeem_approval(action):
                return await self._execute(action.id, action.terms)
            action = await self.earlier.read(action.id)
        if action.state is ActionState.DENIED and (denial := refusal_of(action)):
            raise denial
        if not self.call.at_most_once:
            return _NO_EFFECT  # another call used the approval
        action = await self._settle_by_check(action)
        return _NO_EFFECT if action.state in RETRYABLE else await self._recorded_result(action)

    def _key_reused(self, earlier: ActionRecord) -> Refused:
        """Build our own refusal. The service's would advise a new key, which would pay twice."""
        undo = f" To withdraw it: handoff settle {earlier.id} --not-done"
        return refuse(
            Code.KEY_REUSED,
            f"the key {quoted(redacted(self.call.key, self.call.secrets))} belongs to {earlier.id},"
            f" which is {earlier.state}; its approval and result are for other values",
            f"Compare with `handoff show {earlier.id}`, and repeat those values exactly."
            + undo * (earlier.state in UNRESERVED),
        )

    async def _reserve(
        self, verb: str, key: str, action_id: str, *attachments: Attachment, **fields: Any
    ) -> bool:
        """Send a reserve or redeem. Return True if it reserved the action, so the tool may run."""
        state, link = self.state, self.state.link.id
        fields |= {"life": _RESERVING_LIFE, "claim": state.claim}
        try:
            command = state.sign(verb, link, key, *attachments, **fields)
        except InvalidInput as error:
            raise self._report_refusal(unbound(self.call.action.capability, error)) from None
        outcome = None
        try:
            outcome = await self.wait(state.background.start(state.send(link, key, command)))
            if not is_reserved_by(command, outcome):
                return False
            if not outcome.repeat:
                return True
            # The first reply was lost, so the reservation may have expired since.
            if (await self.earlier.read(action_id)).state is ActionState.RESERVED:
                return True
        except Refused as error:
            if error.code == Code.KEY_REUSED:
                return False  # the service compares bytes, and `_continue_from` compares values
            if error.code == Code.STALE_POLICY:
                raise  # the caller asks again
            is_outcome = not isinstance(error.refusal, Problem)  # else no command was decided
            raise state.report_refusal(self.call.action, error, self.call, is_outcome) from None
        except BaseException as error:
            if outcome or not isinstance(error, Unreachable) or error.key:  # it may have arrived
                self.settlements.release_reservation(link, key, command, action_id)
            if isinstance(error, Unreachable):
                raise Unreachable(f"The tool did not run, so call it again. {error}") from None
            raise
        self.settlements.release_reservation(link, key, command, action_id)
        await self.settlements.wait_for_earlier()
        return False

    def _report_refusal(self, error: Refused) -> Refused:
        return self.state.report_refusal(self.call.action, error, self.call)

    async def _redeem_approval(self, action: ActionRecord) -> bool:
        link = self.state.link.id
        if action.link != link:
            # An approval is valid under one link. Withdraw this one, so that two cannot be used.
            reason = f"it is asked for again under {link}"
            self.settlements.settle(action.link, action.id, "not_done", reason=reason)
            await self.settlements.wait_for_earlier()
            return False
        if omitted_from(self.call.action.arguments):  # the policy changed after the guard's check
            self.settlements.settle(link, action.id, "not_done", reason="it is too large to show")
            await self.settlements.wait_for_earlier()
            raise self._too_large_to_approve()
        if action.state is ActionState.WAITING:
            _log.warning(
                "Waiting for %s: handoff approve %s", describe_needs(action.needed), action.id
            )
            action = await self._wait_for_approval(action)
        if refusal := refusal_of(action):
            raise refusal
        if action.state is not ActionState.APPROVED:
            return False
        try:
            return await self._reserve("redeem", new_idempotency_key(), action.id, action=action.id)
        except Refused as error:
            if error.code not in _APPROVAL_OUTDATED:
                raise
        await self.earlier.fetch(self._wait_for_change(action))
        return False

    async def _wait_for_approval(self, action: ActionRecord) -> ActionRecord:
        deliveries, timeout = self.state.deliveries, self.state.approval_timeout
        deliveries.awaited.add(action.id)
        try:
            return await self.earlier.fetch(self._wait_for_change(action, timeout))
        except BaseException:
            if not self.call.at_most_once:
                deliveries.pending[self.settlements.name] = action.id
            raise
        finally:
            deliveries.awaited.discard(action.id)

    async def _wait_for_change(
        self, action: ActionRecord, timeout: float | None = None
    ) -> ActionRecord:
        """Return the action once its state has changed. Runs on the background loop."""
        try:
            async with asyncio.timeout(timeout):
                return await next_state(self.state.background.connection, action)
        except TimeoutError:
            raise Pending(action) from None

    async def _execute(self, action_id: str, terms: ActionTerms) -> Any:
        execution = Execution(self.state, self.tool, self.call, self.settlements)
        return await execution.run(action_id, terms, self.policy)

    async def _settle_by_check(self, action: ActionRecord) -> ActionRecord:
        """Settle an unsettled action by the tool's `check`, if it has one that can tell."""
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
            # A falsy result may mean "not yet", so it does not prove that nothing will happen.
            if not result or reports_error(result, self.call.action.arguments, read_only=False):
                return action
            self.settlements.settle_as_done(
                action.link, action.id, action.terms, result, self.tool.used, "its check found it"
            )
        await self.settlements.wait_for_earlier()
        return await self.earlier.read(action.id)

    async def _recorded_result(self, action: ActionRecord) -> Any:
        if action.state is not ActionState.DONE:
            raise OutcomeUnknown(action)
        recorded = await self.earlier.result(action)
        try:
            result = restore_result(recorded, self.tool.returns())
        except InvalidInput as error:
            raise self.earlier.already_done(action, str(error), recorded) from None
        if not self.call.key:
            deliveries = self.state.deliveries
            is_repeat = await self.earlier.was_delivered_earlier(action)
            if is_repeat or not deliveries.claim(action.id, self.state.token):
                why = "an earlier call got its result"
                raise self.earlier.already_done(action, why, recorded)
            on_delivery_failure(partial(deliveries.release, action.id))
        level = logging.INFO if self.call.key else logging.WARNING  # expected with a key
        _log.log(level, "%s is done already; returning its recorded result.", action.id)
        return result
