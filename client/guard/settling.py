"""Telling the service how one call's actions ended."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.action import ActionState
from ...core.action_terms import ActionTerms
from ...core.attachments import Attachment
from ...core.batch import SignedCommand
from ...core.call_identity import Call
from ...core.call_secrets import handles_credentials, redacted_result
from ...core.errors import InvalidInput
from ...core.leaks import redacted
from ...core.outcomes import Outcome
from ...core.refusals import Refused
from ...core.usage import usage
from ..errors import Unreachable
from ..signer import fresh_key
from ..values import result_json
from .earlier import Wait
from .gate import Gate
from .outbox import Entry

_log = logging.getLogger(__name__)


def reserved_by(command: SignedCommand, outcome: Outcome) -> bool:
    """Whether this very command reserved the action, and not an earlier one with its key."""
    return (outcome.command, outcome.state) == (command.envelope.digest, ActionState.RESERVED)


@dataclass
class Settlements:
    gate: Gate
    wait: Wait
    call: Call
    name: str
    """The same for a call and its retries."""

    def settle(
        self, link: str, action_id: str, outcome: str, *attachments: Attachment, **fields: Any
    ) -> Entry:
        key = fresh_key()
        fields |= {"action": action_id, "outcome": outcome}
        unsent = [self.gate.sign("settle", link, key, *attachments, **fields)]

        async def send() -> None:
            # Each further try is signed anew, since an outage can outlast a signature.
            command = unsent.pop() if unsent else None
            command = command or self.gate.sign("settle", link, key, *attachments, **fields)
            await self.gate.send(link, key, command)

        return self._add(Entry(link, self.name, action_id, outcome, send))

    def settle_as_done(
        self,
        link: str,
        action_id: str,
        terms: ActionTerms,
        result: Any,
        used: Callable[[Any], Mapping[str, Any]] | None,
        *notes: str,
    ) -> Entry:
        """What cannot be recorded must not keep a finished action from being settled."""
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
                may_be_a_token = handles_credentials(names, call.private or ())
                kept = Attachment.salted(
                    redacted_result(result_json(result), call.secrets, may_be_a_token)
                )
                return self.settle(link, action_id, "done", kept, result=kept.digest, **fields)
        except InvalidInput as error:
            why = redacted(str(error), call.secrets)
            _log.warning("The result of %s is not recorded: %s", action_id, why)
        return self.settle(link, action_id, "done", **fields)

    def give_back(self, link: str, key: str, command: SignedCommand, action_id: str) -> None:
        """The tool never ran, but the command may have reserved its action, or may yet."""
        settling = {"action": action_id, "outcome": "not_done", "reason": "the tool never started"}
        settling_key = fresh_key()

        async def send() -> None:
            try:  # only the command's own outcome rules out that it applies later
                outcome = await self.gate.send(link, key, command)
            except Refused:
                return
            if reserved_by(command, outcome):
                settle = self.gate.sign("settle", link, settling_key, **settling)
                await self.gate.send(link, settling_key, settle)

        self._add(Entry(link, self.name, action_id, "not_done", send))

    async def after_earlier_ones(self) -> None:
        """A retry must find its first attempt settled, and what an outage held given back."""
        link = self.gate.link.id
        await self._until_sent(
            *(
                each
                for each in self.gate.background.outbox.open_entries()
                if each.call == self.name or (each.link == link and each.failure)
            )
        )

    async def heard(self, entry: Entry) -> None:
        """The tool has run either way, and its caller must learn how that went."""
        try:
            await self._until_sent(entry)
        except Unreachable as error:
            _log.warning("%s", error)

    async def _until_sent(self, *entries: Entry) -> None:
        if entries:
            background = self.gate.background
            await self.wait(background.start(background.outbox.wait(list(entries))))

    def _add(self, entry: Entry) -> Entry:
        self.gate.background.outbox.add(entry)
        return entry
