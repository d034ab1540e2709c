"""Finding the actions that a call may be a retry of, and reading what they recorded."""

import json
from collections.abc import Coroutine
from dataclasses import dataclass
from itertools import count
from typing import Any

from ...core.authority import ActionScope
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base import ids
from ...core.base.text import visible
from ...core.state.action import UNRESERVED, ActionRecord, ActionState
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import (
    Call,
    fingerprint,
    identity,
    v1_idempotency_keys,
    v1_identities,
)
from ...core.terms.call_secrets import is_redacted
from ...core.terms.tagged_json import untagged
from ...core.views.replies import ActionAttachments, DeliveryStatus, Page, Salts
from .._transport.connection import M
from .._transport.records import content_of
from .state import GuardState
from .waiting import R, Wait

_SHOWN = 600  # characters of an earlier result, in a refusal
_HOW_TO_REPEAT = (
    "To do it again on purpose, its binding must say `repeatable: true`, or name as its `key` an"
    " argument that differs each time."
)


class AlreadyDone(Refused):
    """The same call was made before, so the tool was not run. `result` is the recorded result."""

    action: ActionRecord
    result: Any


@dataclass
class EarlierActions:
    state: GuardState
    wait: Wait
    call: Call

    async def fetch(self, reading: Coroutine[Any, Any, R]) -> R:
        future = self.state.background.start(reading)
        try:
            return await self.wait(future)
        finally:
            future.cancel()

    async def _get(self, model: type[M], path: str, **query: str | None) -> M:
        return await self.fetch(self.state.background.connection.get(model, path, **query))

    async def salts(self, link: str) -> Salts:
        if link not in self.state.salts:
            self.state.salts[link] = await self._get(Salts, f"/v1/links/{link}/salts")
        return self.state.salts[link]

    async def read(self, action_id: str) -> ActionRecord:
        return await self._get(ActionRecord, f"/v1/actions/{action_id}")

    async def inherited(self, link_salt: str) -> ActionRecord | None:
        """Return the action of the same call by an earlier receiver of this handoff, if any."""
        if self.state.inherited:
            older = [unsalted for _, unsalted in v1_identities(self.call)]
            for each in (identity(self.call, link_salt), *older):
                if action_id := self.state.inherited.get(each):
                    return await self.read(action_id)
        return None

    async def from_release_1(self) -> list[ActionRecord]:
        """Find this call's release 1 actions by reading: a command would record an unsalted key."""
        signer, link, found = self.state.signer, self.state.link, []
        for base in v1_idempotency_keys(self.call, link.holder, link.id):
            for attempt in count(1):
                action_id = ids.action_id(signer.tenant, signer.name, f"{base}:{attempt}")
                try:
                    found.append(await self.read(action_id))
                except Refused as error:
                    if error.code != Code.NOT_FOUND:
                        raise
                    break
        return found

    async def awaiting_approval(self, terms: ActionTerms) -> ActionRecord | None:
        """Return the oldest approval request for this same call that no caller here awaits."""
        state = self.state
        query = {"under": state.link.id, "state": list(map(str, UNRESERVED)), "limit": 200}
        listing = state.background.connection.all(Page[ActionRecord], "/v1/actions", **query)
        ours = (state.signer.name, state.link.holder, terms.tool, terms.fingerprint, None)
        for it in reversed(await self.fetch(listing)):
            its = (it.guard, it.holder, it.terms.tool, it.terms.fingerprint, it.terms.identity)
            if its == ours and it.id not in state.deliveries.awaited:
                return it
        return None

    async def is_this_call(self, action: ActionRecord) -> bool:
        """Return whether an action with this call's key also has its tool and its arguments."""
        call, terms = self.call, action.terms
        if not call.key:
            return True  # with no key, the tool and arguments are part of the identity
        if terms.tool != call.tool:  # another receiver's tool may differ in name and parameters
            facets = ActionScope.model_fields
            same = (getattr(terms, it) == getattr(call.action, it) for it in facets)
            return action.holder != self.state.link.holder and all(same)
        if terms.fingerprint and (salt := (await self.salts(action.link)).link):
            return terms.fingerprint == fingerprint(call, salt)
        try:
            attachments = await self._attachments(action)
        except Refused as error:
            if error.code != Code.ERASED:
                raise
            return action.state is not ActionState.DENIED  # if unsure, treat the key as used
        recorded = content_of(attachments.arguments, terms.arguments, "arguments")
        return self.call.same_arguments(recorded)

    async def result(self, action: ActionRecord) -> Any:
        """Return the recorded result as JSON. Raises `AlreadyDone` if it is missing or redacted."""
        if action.result is None:
            raise self.already_done(action, "no result is on record")
        recorded = content_of((await self._attachments(action)).result, action.result, "result")
        if is_redacted(recorded):
            raise self.already_done(action, "a secret in its result was not recorded", recorded)
        return recorded

    async def was_delivered_earlier(self, action: ActionRecord) -> bool:
        """Return whether an earlier guard, perhaps in another process, delivered the result."""
        if ids.is_grant(action.link) and action.id in self.state.deliveries.lost:
            return False
        path, conversation = f"/v1/actions/{action.id}/delivery", self.state.conversation_id
        return (await self._get(DeliveryStatus, path, conversation=conversation)).delivered

    def already_done(self, action: ActionRecord, why: str, result: Any = None) -> AlreadyDone:
        repeats = refuse(Code.ALREADY_EXISTS, f"it is done already, as {action.id}", "Leave it.")
        self.state.report_refusal(self.call.action, repeats, self.call)  # without the result
        if result is not None:
            text = visible(json.dumps(result, ensure_ascii=False))
            why += f". The earlier result: {text[:_SHOWN]}{'…' * (len(text) > _SHOWN)}"
        detail = f"this call was not run, because it is done already, as {action.id}, and {why}"
        advice = "Go on without doing it again." if self.call.key else _HOW_TO_REPEAT
        error = AlreadyDone(refuse(Code.ALREADY_EXISTS, detail, advice).refusal)
        error.action, error.result = action, untagged(result)
        return error

    async def _attachments(self, action: ActionRecord) -> ActionAttachments:
        return await self._get(ActionAttachments, f"/v1/actions/{action.id}/attachments")
