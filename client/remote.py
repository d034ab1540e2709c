"""One handoff on the service, as last seen. `Handoff` and `Task` both act through it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..core.authority.refusals import Code, Refused
from ..core.crypto.attachments import Attachment
from ..core.evidence.bundle import Bundle
from ..core.evidence.bundle_check import Verified
from ..core.protocol.events import Event
from ..core.protocol.outcomes import Outcome
from ..core.protocol.watching import WatchedHandoff
from ..core.redaction.filter import redacted
from ..core.redaction.key_paths import restore_keys
from ..core.state.lifecycle import State
from ..core.views.changes import Change, changes_between, contexts_to_compare, last_revision
from ..core.views.replies import Attachments, HandoffRecord, Status
from . import commands
from ._transport.connection import Connection, M
from ._transport.records import content_of, context_of, verified_as_shown
from ._transport.signer import CommandDraft
from .errors import NeedsRework, Unfinished, Unreachable
from .session import Session


@dataclass
class Remote:
    session: Session
    status: Status

    @property
    def connection(self) -> Connection:
        return self.session.connection

    async def get(self, model: type[M], part: str = "") -> M:
        return await self.connection.get(model, f"/v1/handoffs/{self.status.id}{part}")

    async def refresh(self) -> None:
        self.status = await self.get(Status)

    async def until(self, reached: Callable[[Status], bool]) -> None:
        await self.refresh()
        while not reached(self.status):
            change = WatchedHandoff(handoff=self.status.id, after=self.status.cursor)
            await self.connection.waits.wait(change)
            await self.refresh()

    async def send(self, *drafts: CommandDraft) -> tuple[Outcome, ...]:
        reply = await self.session.apply(*drafts)
        if reply.handoff:
            self.status = reply.handoff
        else:
            with suppress(Refused, Unreachable):  # a failed read must not hide that they applied
                await self.refresh()
        return reply.outcomes

    async def step(self, verb: str, **fields: Any) -> None:
        await self.send(commands.step(self.status, verb, **fields))

    async def complete(
        self, output: Any, evidence: Iterable[Any], notes: Mapping[str, Any], key: str | None = None
    ) -> None:
        draft = commands.complete(self.status, output, evidence, notes, key)
        # Settle first, or the handoff could be verified with a finished payment still reserved.
        await self.session.wait_until_settled(self.status.id)
        (outcome,) = await self.send(draft)
        if outcome.state == State.STARTED:
            # The recorded reason has positions in place of keys, which only this side can name.
            sent = {each.digest: each.content for each in draft.attachments}
            given = {
                "output": sent[draft.fields["output"]],
                "evidence": [sent[digest] for digest in draft.fields["evidence"]],
                "notes": sent.get(draft.fields["notes"], {}),
            }
            raise NeedsRework(restore_keys(self.status.feedback or "", redacted(given)))
        if outcome.state == State.ESCALATED:
            raise Unfinished(self.status)

    async def context(self) -> Attachment | None:
        return context_of(await self.get(Attachments, "/attachments"), self.status)

    async def bundle(self) -> Bundle:
        return await self.connection.get(Bundle, f"/v1/links/{self.status.id}/bundle")

    async def check(self) -> Verified:
        """Verify the bundle, and check that it matches the status that the service showed."""
        checked = await self.session.records.check(self.connection, self.status.id)
        return verified_as_shown(checked, self.status)

    async def check_with_attachments(self) -> tuple[Verified, HandoffRecord]:
        """Run `check` and fetch the attachments, whose digests the caller must still check."""
        records = self.session.records
        checked, record = await records.check_with_attachments(self.connection, self.status.id)
        return verified_as_shown(checked, self.status), record


async def last_changes(remote: Remote, events: Iterable[Event]) -> tuple[Change, ...]:
    """Return what the last revision changed. `events` must be verified."""
    if (packets := last_revision(events)) is None:
        return ()
    contexts = []
    try:
        for digest in contexts_to_compare(*packets):
            contexts.append(found := await remote.get(Attachment, f"/contexts/{digest}"))
            content_of(found, digest, "context")
    except Refused as error:
        if error.code not in (Code.NOT_ALLOWED, Code.ERASED):
            raise
        return changes_between(*packets, unread=error.refusal.detail)
    return changes_between(*packets, contexts)
