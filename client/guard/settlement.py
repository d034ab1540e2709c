"""Telling the service how one call's actions ended."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...core.base.errors import InvalidInput
from ...core.crypto.attachments import Attachment
from ...core.protocol.batch import SignedCommand
from ...core.redaction.filter import redacted
from ...core.terms.action_terms import ActionTerms
from ...core.terms.call_identity import Call
from ...core.terms.call_secrets import redacted_result
from ...core.tools.usage import usage
from .._transport.signer import new_idempotency_key
from ..errors import Unreachable
from ..values import result_json
from .background import Settlement
from .state import GuardState
from .waiting import Wait

_log = logging.getLogger(__name__)


@dataclass
class Settlements:
    state: GuardState
    wait: Wait
    call: Call
    name: str
    """Identifies the call, and is the same for its retries."""

    def settle(self, link: str, action_id: str, outcome: str, **fields: Any) -> Settlement:
        fields |= {"link": link, "action": action_id, "outcome": outcome}
        it = Settlement(key=new_idempotency_key(), call=self.name, **fields)
        self.state.background.outbox.add(it, self.state.send)
        return it

    def settle_as_done(
        self,
        link: str,
        action_id: str,
        terms: ActionTerms,
        result: Any,
        used: Callable[[Any], Mapping[str, Any]] | None,
        *notes: str,
    ) -> Settlement:
        """Settle a finished action, even if its result or usage cannot be recorded."""
        call, fields, remarks = self.call, dict[str, Any](), list[str]()
        try:
            if used:
                fields["used"], remarks = usage(terms, used(result))
        except Exception as error:  # only the type, since its text may hold the result
            remarks = [f"`used` failed with {type(error).__name__}"]
        remarks = redacted(remarks, call.secrets)
        if remarks:
            _log.warning("%s spends no more than it reserved: %s", action_id, "; ".join(remarks))
        fields["reason"] = "; ".join([*notes, *remarks]) or None
        try:
            if call.at_most_once:
                names = (call.tool, call.action.capability)
                redact = partial(
                    redacted_result, known=call.secrets, names=names, parameters=call.private or ()
                )
                kept = Attachment.salted(result_json(result, redact))
                return self.settle(link, action_id, "done", result=kept, **fields)
        except InvalidInput as error:
            why = redacted(str(error), call.secrets)
            _log.warning("The result of %s is not recorded: %s", action_id, why)
        return self.settle(link, action_id, "done", **fields)

    def release_reservation(
        self, link: str, key: str, command: SignedCommand, action_id: str
    ) -> None:
        """Release what `command` reserved, or reserves later, for a tool that never ran."""
        reason = "the tool never started"
        self.settle(link, action_id, "not_done", reason=reason, only_after=(key, command))

    async def wait_for_earlier(self) -> None:
        """Wait for this call's earlier settlements, and for the link's that an outage delayed."""
        outbox, link = self.state.background.outbox, self.state.link.id
        unsent = outbox.unsent()
        delayed = {it.key for it in unsent if it.link == link and outbox.is_overdue(it)}
        await self._until_sent([it for it in unsent if it.call == self.name or it.key in delayed])

    async def flush(self, settlement: Settlement) -> None:
        """Wait until it is sent. An outage only warns: the caller must get the tool's outcome."""
        try:
            await self._until_sent([settlement])
        except Unreachable as error:
            _log.warning("%s", error)

    async def _until_sent(self, settlements: list[Settlement]) -> None:
        background = self.state.background
        if settlements and not background.outbox.is_closed:
            await self.wait(background.start(background.outbox.wait(settlements)))
