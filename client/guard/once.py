"""Running a tool at most once: reserve, run, settle; or find out what became of it before.

It is written once for async and sync tools. For a sync one, nothing in it ever suspends.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, TypeVar

from ...core import ids
from ...core.action import CAME_TO_NOTHING, UNRESERVED, UNSETTLED, ActionRecord, ActionState
from ...core.action_rules import spent_by
from ...core.action_terms import ActionTerms
from ...core.attachments import Attachment
from ...core.authority import Budget
from ...core.bindings import Call, unbound
from ...core.encoding import canonical, digest
from ...core.errors import HandoffError, InvalidInput
from ...core.outcomes import Outcome
from ...core.policy import needed
from ...core.refusals import Code, Refused, refuse
from ...core.replies import ActionAttachments
from ...core.text import quoted
from ..connection import M
from ..errors import NothingHappened, OutcomeUnknown, Pending
from ..remote import content_of
from ..signer import fresh_key
from ..values import restored, result_json
from .gate import Gate
from .paths import HERE, Folders, require_links_permitted

R = TypeVar("R")

_log = logging.getLogger(__name__)
_RESERVING_LIFE = timedelta(minutes=10)  # one that applies late holds budget for nothing
_OVERTAKEN = (Code.WRONG_STATE, Code.STALE_POLICY, Code.DEADLINE_PASSED)


class Wait(Protocol):
    """Giving up on it must leave the future running."""

    def __call__(self, future: Future[R], /) -> Awaitable[R]: ...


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
    terms: ActionTerms = field(init=False)

    async def run(self) -> Any:
        if self.gate.patience is None or self.call.at_most_once:
            return await self._attempts(self._key())
        same = canonical([self.call.tool, self.call.action.plain(), self.call.counts])
        key = self.gate.pending.pop(same, None) or self._key()
        try:
            return await self._attempts(key)
        except Pending:
            self.gate.pending[same] = key
            raise

    async def _attempts(self, base: str) -> Any:
        """An attempt that came to nothing is followed by the next, under a key of its own."""
        attempt = 0
        if inherited := self.gate.inherited.get(self.call.identity or ""):
            action = await self._read(inherited)
            if action.state not in CAME_TO_NOTHING:
                return await self._recorded(action)
        while True:
            attempt += 1
            key = f"{base}:{attempt}"
            try:
                outcome, ours = await self._reserve(key)
            except Refused as no:
                if no.code != Code.KEY_REUSED:
                    raise
                await self._require_no_effect(key)
                continue  # so a call that was turned down can be corrected
            reserved = ours and outcome.state == ActionState.RESERVED
            if reserved and not outcome.repeat:
                return await self._execute(outcome.subject)
            action = await self._read(outcome.subject)
            if reserved and action.state is ActionState.RESERVED:
                return await self._execute(action.id)  # only our own request was repeated
            if action.state in UNRESERVED:
                if await self._approved_and_redeemed(action):
                    return await self._execute(action.id)
                action = await self._read(action.id)
            action = await self._checked(action)
            if action.state not in CAME_TO_NOTHING:
                return await self._recorded(action)

    async def _require_no_effect(self, key: str) -> None:
        """The service would advise a new key, which is just what pays twice."""
        signer = self.gate.signer
        earlier = await self._read(ids.action_id(signer.tenant, signer.name, key))
        if earlier.state not in (*CAME_TO_NOTHING, ActionState.DENIED):
            undo = f" To withdraw it: handoff settle {earlier.id} --not-done"
            raise refuse(
                Code.KEY_REUSED,
                f"the key {quoted(self.call.key or key)} belongs to {earlier.id}, which is"
                f" {earlier.state}; its approval and result are for other values",
                f"Compare with `handoff show {earlier.id}`, and repeat those values exactly."
                + undo * (earlier.state in UNRESERVED),
            )

    def _key(self) -> str:
        call, link = self.call, self.gate.link
        if not call.at_most_once:
            return fresh_key()
        # With no key of its own, it is the same action only under the same link.
        try:
            return (
                "call:" + digest(canonical([link.holder, call.key or link.id, call.identity]))[-32:]
            )
        except InvalidInput as error:
            raise unbound(call.action.capability, error) from None

    async def _reserve(self, key: str) -> tuple[Outcome, bool]:
        """Its first outcome, and whether that was for this very command."""
        call, gate = self.call, self.gate
        try:
            self.terms, arguments = ActionTerms.signing(call, gate.link.authority)
            fields = {"life": _RESERVING_LIFE, "claim": gate.claim, "terms": self.terms}
            sent, future = gate.post("reserve", gate.link.id, key, arguments, **fields)
        except InvalidInput as error:
            raise unbound(call.action.capability, error) from None
        outcome = await self._reserving(sent, future)
        return outcome, outcome.command == sent

    async def _reserving(self, sent: str, future: Future[Outcome]) -> Outcome:
        def give_back(_: object) -> None:
            outcome = None if future.cancelled() or future.exception() else future.result()
            if outcome and (outcome.command, outcome.state) == (sent, ActionState.RESERVED):
                self._settle(outcome.subject, "not_done", reason="it was cancelled before it ran")

        try:
            return await self.wait(future)
        except Refused as no:
            self.gate.turn_down(self.call.action, no)
            raise
        except BaseException:
            future.add_done_callback(give_back)
            raise

    async def _approved_and_redeemed(self, action: ActionRecord) -> bool:
        link = self.gate.link.id
        if action.link != link:
            # An approval holds under one link. Asking anew must not leave two that could be used.
            reason = f"it is asked for again under {link}"
            await self._heard(self._settle(action.id, "not_done", link=action.link, reason=reason))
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
        fields = {"action": action.id, "claim": self.gate.claim, "life": _RESERVING_LIFE}
        try:
            await self._reserving(*self.gate.post("redeem", link, fresh_key(), **fields))
        except Refused as no:
            if no.code not in _OVERTAKEN:
                raise
            await self._read(action.id, unless=ActionState.APPROVED)
            return False
        return True

    async def _answered(self, action: ActionRecord) -> ActionRecord:
        if self.gate.patience is None:
            return await self._read(action.id, unless=ActionState.WAITING)
        try:
            async with asyncio.timeout(self.gate.patience):  # only async callers have any
                return await self._read(action.id, unless=ActionState.WAITING)
        except TimeoutError:
            raise Pending(action) from None

    async def _execute(self, action_id: str) -> Any:
        try:
            if halt := self.gate.watch.halt:
                raise Refused(halt)
            if self.tool.bind() != self.call:
                detail = f"the arguments have changed since {action_id} was checked and approved"
                raise refuse(Code.STALE_DIGEST, detail, "Call it again, and leave them alone.")
            # A link may have changed while the call waited.
            require_links_permitted(self.call.action, self.gate.authorities, self.tool.folders)
        except Refused as no:
            await self._heard(self._settle(action_id, "not_done", reason=no.refusal.detail))
            raise
        try:
            result = await self.tool.run()
        except BaseException as error:
            # Only the type: a reason is kept for good, and an error's text may hold a secret.
            reason = f"the tool stopped with {type(error).__name__}"
            unsure = "done" if self.call.read_only else "unknown"
            outcome = "not_done" if isinstance(error, NothingHappened) and error._fresh else unsure
            settling = self._settle(action_id, outcome, reason=reason)
            if isinstance(error, Exception):
                await self._heard(settling)
            raise
        await self._heard(self._settle_as_done(action_id, result))
        return result

    async def _checked(self, action: ActionRecord) -> ActionRecord:
        """Let the tool's check settle it, if there is one and it can tell."""
        if not (self.tool.check and action.state in UNSETTLED):
            return action
        try:
            result = await self.tool.check()
        except NothingHappened:
            if action.state is ActionState.RESERVED:
                return action  # whoever reserved it may still be about to do it
            settling = self._settle(
                action.id, "not_done", link=action.link, reason="its check found nothing"
            )
        except Exception as error:
            _log.warning("The check for %s failed: %r", action.id, error)
            raise OutcomeUnknown(action) from error
        else:
            if not result:  # False or an empty list may mean no, but not that it never will
                return action
            settling = self._settle_as_done(
                action.id, result, link=action.link, reason="its check found it"
            )
        await self._heard(settling)
        return await self._read(action.id)

    async def _recorded(self, action: ActionRecord) -> Any:
        if action.state is ActionState.DENIED:
            raise refuse(Code.DENIED, f"{action.id} is denied; {action.last}", "Do not do it.")
        if action.state is not ActionState.DONE:
            raise OutcomeUnknown(action)
        try:
            if action.result is None:
                raise InvalidInput("no result is on record")
            found = await self._get(ActionAttachments, f"/v1/actions/{action.id}/attachments")
            result = restored(
                content_of(found.result, action.result, "result"), self.tool.returns()
            )
        except InvalidInput as error:
            detail = f"it is done already, as {action.id}, and {error}"
            raise refuse(Code.ALREADY_EXISTS, detail, "Go on without the result.") from None
        level = logging.INFO if self.call.key else logging.WARNING  # a key shows that it is meant
        _log.log(level, "%s is done already; returning its recorded result.", action.id)
        return result

    def _settle_as_done(self, action_id: str, result: Any, **fields: Any) -> Future[Outcome]:
        """What cannot be recorded must not keep a finished action from being settled."""
        try:
            if self.tool.used:
                used = Budget.of(self.tool.used(result))
                spent_by(self.terms, used)
                fields["used"] = used
        except Exception as error:
            _log.warning("%s is settled in full, since `used` failed: %s", action_id, error)
        try:
            if self.call.at_most_once:
                kept = Attachment.salted(result_json(result))
                return self._settle(action_id, "done", kept, result=kept.digest, **fields)
        except InvalidInput as error:
            _log.warning("The result of %s is not recorded: %s", action_id, error)
        return self._settle(action_id, "done", **fields)

    def _settle(
        self, action_id: str, outcome: str, *attachments: Attachment, **fields: Any
    ) -> Future[Outcome]:
        link = fields.pop("link", self.gate.link.id)  # a retry may come under another
        fields |= {"action": action_id, "outcome": outcome}
        return self.gate.post("settle", link, fresh_key(), *attachments, **fields)[1]

    async def _heard(self, settling: Future[Outcome]) -> None:
        """The tool has run either way, and its caller must learn how that went."""
        try:
            await self.wait(settling)
        except HandoffError as error:
            _log.warning(
                "An action is left unsettled (see `handoff actions %s`): %s",
                self.gate.link.id,
                error,
            )

    async def _read(self, action_id: str, unless: ActionState | None = None) -> ActionRecord:
        while True:
            action = await self._get(ActionRecord, f"/v1/actions/{action_id}", unless=unless)
            if action.state != unless:
                return action

    async def _get(self, model: type[M], path: str, **query: Any) -> M:
        background = self.gate.background
        reading = background.start(background.connection.get(model, path, **query))
        try:
            return await self.wait(reading)
        finally:
            reading.cancel()
