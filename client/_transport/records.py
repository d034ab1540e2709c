"""Checking what the service sends against what was signed, with a cache of verified prefixes."""

import threading
from collections.abc import Mapping
from typing import Any

from ...core.authority.refusals import Code, refuse
from ...core.base.errors import NotVerified
from ...core.crypto.attachments import Attachment
from ...core.evidence.bundle import PartialBundle
from ...core.evidence.bundle_check import (
    CheckedBundle,
    Verified,
    as_verified_handoff,
    check_partial,
)
from ...core.evidence.prefixes import MAX_KNOWN_PREFIXES, Prefix
from ...core.identity.trust import Trust
from ...core.views.replies import Attachments, HandoffRecord, Messages, Status
from .connection import Connection

_MAX_BYTES = 64 * 2**20  # of signed commands; the prefix used last is kept whatever its size


class RecordCache:
    """One client's cache of verified prefixes. Thread-safe."""

    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self._lock = threading.Lock()
        self._known: dict[str, Prefix] = {}
        """Prefixes by id, least recently used first. The dict is replaced, never mutated."""

    async def check(self, connection: Connection, link_id: str) -> CheckedBundle:
        known, path = self._known, f"/v1/links/{link_id}/bundle/rest"
        return self._verify(await connection.get(PartialBundle, path, known=_ids(known)), known)

    async def check_with_attachments(
        self, connection: Connection, handoff_id: str
    ) -> tuple[CheckedBundle, HandoffRecord]:
        """Fetch a handoff's record and attachments. Only the bundle in the reply is verified."""
        known, path = self._known, f"/v1/handoffs/{handoff_id}/record"
        record = await connection.get(HandoffRecord, path, known=_ids(known))
        return self._verify(record.bundle, known), record

    async def messages(self, connection: Connection, handoff_id: str) -> list[Any]:
        """Fetch a handoff's relayed messages, and check them against its verified record."""
        known, path = self._known, f"/v1/handoffs/{handoff_id}/messages"
        reply = await connection.get(Messages, path, known=_ids(known))
        handoff = as_verified_handoff(self._verify(reply.bundle, known)).handoff
        digests = tuple(each.digest for each in reply.messages)
        if (handoff.id, handoff.messages) != (handoff_id, digests):
            raise NotVerified("the messages do not match their signed digests")
        return [each.content for each in reply.messages]

    def _verify(self, sent: PartialBundle, known: Mapping[str, Prefix]) -> CheckedBundle:
        checked, prefix = check_partial(sent, self._trust, known)
        if prefix:
            self._cache(prefix)
        return checked

    def _cache(self, prefix: Prefix) -> None:
        with self._lock:
            others = [each for each in self._known.values() if each.id != prefix.id]
            kept = [*others, prefix][-MAX_KNOWN_PREFIXES:]
            while len(kept) > 1 and sum(each.size for each in kept) > _MAX_BYTES:
                del kept[0]
            self._known = {each.id: each for each in kept}


def verified_as_shown(checked: CheckedBundle, status: Status) -> Verified:
    """Return what the record proves, or raise `NotVerified` if it does not match `status`."""
    verified = as_verified_handoff(checked)
    if verified.state_at(status.events) != status.handoff:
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


def context_of(attachments: Attachments, status: Status) -> Attachment | None:
    if status.packet.context and not attachments.context:
        raise refuse(Code.NOT_ALLOWED, "the context is withheld until the claim", "Claim it.")
    content_of(attachments.context, status.packet.context, "context")
    return attachments.context


def _ids(known: Mapping[str, Prefix]) -> str | None:
    return ".".join(known) or None
