"""One handoff on the service, as last seen. `Handoff` and `Task` both act through it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.model import digest_of
from ...core.crypto.attachments import Attachment
from ...core.evidence.bundle import Bundle
from ...core.evidence.bundle_check import CheckedBundle, Verified, as_verified_handoff
from ...core.protocol.batch import SignedCommand
from ...core.protocol.outcomes import Outcome
from ...core.redaction.filter import redacted
from ...core.redaction.key_paths import restore_keys
from ...core.rules.results import Notes
from ...core.state.lifecycle import State
from ...core.views.replies import Attachments, HandoffRecord, Status
from ..errors import NeedsRework, Unfinished, Unreachable
from ..values import content_json
from .connection import Connection, M
from .session import Session
from .signer import Signer


@dataclass
class Remote:
    session: Session
    status: Status

    @property
    def connection(self) -> Connection:
        return self.session.connection

    @property
    def signer(self) -> Signer:
        return self.connection.signer

    async def get(self, model: type[M], part: str = "") -> M:
        return await self.connection.get(model, f"/v1/handoffs/{self.status.id}{part}")

    async def refresh(self) -> None:
        self.status = await self.get(Status)

    async def until(self, reached: Callable[[Status], bool]) -> None:
        await self.refresh()
        while not reached(self.status):
            await self.connection.wait_for_event(self.status.cursor, handoff=self.status.id)
            await self.refresh()

    def sign(
        self, verb: str, attachments: tuple[Attachment, ...] = (), ahead: int = 0, **fields: Any
    ) -> SignedCommand:
        """Sign a step for the packet and version last seen, or the version `ahead` steps later."""
        status = self.status
        seen: dict[str, Any] = {"handoff": status.id, "version": status.version + ahead}
        seen["digest"] = digest_of(status.packet)  # computed here, from what the caller saw
        return self.signer.command(verb, attachments, **(seen | fields))

    async def send(self, *commands: SignedCommand) -> tuple[Outcome, ...]:
        reply = await self.connection.apply(*commands)
        if reply.handoff:
            self.status = reply.handoff
        else:
            with suppress(Refused, Unreachable):  # a failed read must not hide that they applied
                await self.refresh()
        return reply.outcomes

    async def step(
        self, verb: str, attachments: tuple[Attachment, ...] = (), **fields: Any
    ) -> None:
        await self.send(self.sign(verb, attachments, **fields))

    async def complete(
        self, output: Any, evidence: Iterable[Any], notes: Mapping[str, Any], key: str | None = None
    ) -> None:
        if isinstance(evidence, str | Mapping):
            raise InvalidInput("evidence is a list; write evidence=[item]")
        first = Attachment.salted(content_json(output, "output"))
        others = [Attachment.salted(content_json(each, "evidence")) for each in evidence]
        noted = [Attachment.salted(content)] if (content := Notes.of(notes).plain()) else []
        digests: dict[str, Any] = {
            "evidence": [each.digest for each in others],
            "notes": noted[0].digest if noted else None,
        }
        # Settle first, or the handoff could be verified with a finished payment still reserved.
        await self.session.wait_until_settled(self.status.id)
        command = self.sign(
            "complete", (first, *others, *noted), key=key, output=first.digest, **digests
        )
        (outcome,) = await self.send(command)
        if outcome.state == State.STARTED:
            # The recorded reason has positions in place of keys, which only this side can name.
            given = {
                "output": first.content,
                "evidence": [it.content for it in others],
                "notes": content,
            }
            raise NeedsRework(restore_keys(self.status.feedback or "", redacted(given)))
        if outcome.state == State.ESCALATED:
            raise Unfinished(self.status)

    async def context(self) -> Attachment | None:
        signed, found = (
            self.status.packet.context,
            (await self.get(Attachments, "/attachments")).context,
        )
        if signed and not found:
            raise refuse(Code.NOT_ALLOWED, "the context is withheld until the claim", "Claim it.")
        content_of(found, signed, "context")
        return found

    async def bundle(self) -> Bundle:
        return await self.connection.get(Bundle, f"/v1/links/{self.status.id}/bundle")

    async def check(self) -> Verified:
        """Verify the bundle, and check that it matches the status that the service showed."""
        return self._require_status_matches(
            await self.session.records.check(self.connection, self.status.id)
        )

    async def check_with_attachments(self) -> tuple[Verified, HandoffRecord]:
        """Run `check` and fetch the attachments, whose digests the caller must still check."""
        records = self.session.records
        checked, record = await records.check_with_attachments(self.connection, self.status.id)
        return self._require_status_matches(checked), record

    def _require_status_matches(self, checked: CheckedBundle) -> Verified:
        verified = as_verified_handoff(checked)
        if verified.state_at(self.status.events) != self.status.handoff:
            raise NotVerified("the signed record does not bear out what the service showed")
        return verified


def content_of(attachment: Attachment | None, digest: str | None, what: str) -> Any:
    """Return an attachment's content, or raise `NotVerified` if its digest does not match."""
    if (attachment.digest if attachment else None) != digest:
        raise NotVerified(f"the {what} is missing, or does not match its signed digest")
    return attachment.content if attachment else None


def evidence_of(attachments: Attachments, digests: tuple[str, ...]) -> tuple[Any, ...]:
    found = {each.digest: each for each in attachments.evidence}
    return tuple(content_of(found.get(digest), digest, "evidence") for digest in digests)
