"""The client's methods for exports, audits and erasure."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ...core.base.encoding import from_base64
from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.ids import is_action, is_grant
from ...core.crypto.merkle import verify_consistency
from ...core.evidence.acknowledgement import open_acknowledgement
from ...core.evidence.audit import LogCheck, OmissionCheck, lineage_in
from ...core.evidence.bundle import Bundle, Entry, read_bundle
from ...core.evidence.bundle_check import check_entry, check_record, describe_compromised_use
from ...core.evidence.checkpoint import Checkpoint, open_checkpoint
from ...core.evidence.replay import Replay
from ...core.identity.service_keys import ServiceKeys
from ...core.views.replies import Consistency, LogEntries, LogHead, Page, Remaining, Status
from ...core.views.selection import Selection
from .._local.files import AnyPath
from .._transport.acknowledgements import read_acknowledgements
from .._transport.connection import Connection
from .._transport.remote import Remote
from .._transport.session import Session


@dataclass(frozen=True)
class Audit:
    """The result of `Client.checkpoint` or `Client.audit`."""

    checkpoint: str
    """Store this outside the service, and pass it to the next audit as `earlier`."""
    size: int
    grew_from: int | None
    lineage: tuple[ServiceKeys, ...]
    acknowledged: int = 0
    beyond: tuple[str, ...] = ()
    """With a `bundle`: later events that concern it, and children that it does not cover."""
    disowned: tuple[str, ...] = ()
    """With `replay`: commands that a key signed after the time from which it is revoked."""


async def export_bundle(connection: Connection, wanted: Mapping[str, Any]) -> str:
    selection = Selection.of(wanted)
    bundle = await connection.get(Bundle, "/v1/export", **selection.plain())
    if not bundle.log or (selection.tree and set(bundle.trees) != set(bundle.subjects)):
        raise NotVerified("the service sent less than was asked for: no proofs, or no whole tree")
    return bundle.text(indent=1) + "\n"


class Evidence:
    _session: Session

    async def export(
        self,
        link: str | None = None,
        *,
        tree: bool = False,
        work: str | None = None,
        trace: str | None = None,
        since: str | datetime | None = None,
        until: str | datetime | None = None,
        approver: str | None = None,
        capability: str | None = None,
        amount: str | None = None,
        full: bool = False,
    ) -> str:
        """Return the bundle of one handoff or grant, or of all matching handoffs, as JSON text.

        `tree` adds the links below each. Attachments are included only with `full`.
        """
        which = {"link": link, "work": work, "trace": trace, "since": since, "until": until}
        what = {"approver": approver, "capability": capability, "amount": amount}
        return await export_bundle(
            self._session.connection, which | what | {"tree": tree, "full": full}
        )

    async def erase(
        self, handoff: str, reason: str, *, key: str | None = None
    ) -> tuple[Remaining, ...]:
        """As an admin, permanently erase attachments. Returns where copies still remain.

        The id is that of an ended handoff or a grant, which includes its actions, or of one action.
        """
        kind = "grant" if is_grant(handoff) else "action" if is_action(handoff) else "handoff"
        named: dict[str, Any] = {kind: handoff}
        erase = self._session.signer.command("erase", key=key, reason=reason, **named)
        return (await self._session.connection.apply(erase)).remaining

    async def checkpoint(self, earlier: str | None = None, *, also: str | None = None) -> Audit:
        """Return the log's checkpoint. Raises `NotVerified` unless the log extends `earlier`.

        `also` is a second checkpoint that it must extend, such as a bundle's or a colleague's.
        """
        trust, connection = self._session.trust, self._session.connection
        head = await connection.get(LogHead, "/v1/log")
        lineage = lineage_in(head.rotations, trust)
        new = head.checkpoint and _open_checkpoint(
            "the service's checkpoint", head.checkpoint, trust.origin, lineage[-1:]
        )
        if not (new and new.size):
            raise NotVerified("the log is empty, so it proves nothing")
        olds = [
            _open_checkpoint("the earlier checkpoint", it, trust.origin, lineage)
            for it in (earlier, also)
            if it is not None
        ]
        for old in olds:
            await self._require_consistent(old, new)
        return Audit(head.checkpoint, new.size, olds[0].size if earlier else None, tuple(lineage))

    async def audit(
        self,
        earlier: str | None = None,
        *,
        acknowledgements: Iterable[AnyPath] = (),
        bundle: str | None = None,
        replay: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> Audit:
        """As an auditor or admin, check the whole ledger against its log, and return the result.

        Raises `NotVerified` on a mismatch. The log must hold every command in the files of
        `acknowledgements`, and the `bundle` must leave nothing out. `replay` also runs every signed
        command through the rules.
        """
        trust = self._session.trust
        envelopes = read_acknowledgements(*acknowledgements)
        checked = check_record(read_bundle(bundle), trust) if bundle is not None else None
        if checked and not checked.checkpoint:
            raise InvalidInput("that bundle has no proofs from the log; use `handoff export`")
        found = await self.checkpoint(earlier)
        acknowledged = (
            open_acknowledgement(each, trust.tenant, found.lineage) for each in envelopes
        )
        log = LogCheck(
            trust.tenant,
            open_checkpoint(found.checkpoint, trust.origin, found.lineage),
            acknowledged,
        )
        omissions = OmissionCheck(checked) if checked else None
        replayed, signed = Replay(trust), []

        async for entries in self._entries(found.size, commands=replay):
            for entry in entries:
                if replay:
                    check_entry(replayed, entry, log.size + 1)
                    signed.append(entry.events[0])
                log.add(entry)
                if omissions:
                    omissions.add(entry, log)
            if progress:
                progress(log.size, found.size)
        log.finish()
        if omissions:
            omissions.finish()
        if replay:
            await self._require_statuses_match(replayed)
        disowned = (
            f"{it.fact.type} in {it.subject}: {why}"
            for it in signed
            if (why := describe_compromised_use(it, replayed))
        )
        beyond = tuple(omissions.beyond) if omissions else ()
        return replace(
            found, acknowledged=log.acknowledged, beyond=beyond, disowned=tuple(disowned)
        )

    async def _require_consistent(self, old: Checkpoint, new: Checkpoint) -> None:
        if new.size < old.size:
            raise NotVerified(f"the log has been shortened, from {old.size:,} to {new.size:,}")
        sizes = {"old": old.size, "size": new.size}
        given = await self._session.connection.get(Consistency, "/v1/log/consistency", **sizes)
        proof = list(map(from_base64, given.proof))
        try:
            verify_consistency(old.size, old.root, new.size, new.root, proof)
        except NotVerified as error:
            raise NotVerified(f"the log has been rewritten: {error}") from None

    async def _entries(self, size: int, commands: bool) -> AsyncIterator[Sequence[Entry]]:
        after: int | None = 0
        while after is not None:
            query = {"after": after, "upto": size, "commands": commands}
            page = await self._session.connection.get(LogEntries, "/v1/log/entries", **query)
            yield page.entries
            after = page.next if page.next and after < page.next <= size else None

    async def _require_statuses_match(self, replayed: Replay) -> None:
        unseen = set(replayed.handoffs)
        async for page in self._session.connection.pages(Page[Status], "/v1/handoffs", limit=200):
            for status in page.items:
                unseen.discard(status.id)
                signed = replayed.handoff(status.id)
                if status.events > (signed.events if signed else 0):  # it changed after the replay
                    await Remote(self._session, status).check()
                elif status.handoff != signed:
                    raise NotVerified(
                        f"the service shows {status.id} otherwise than its log has it"
                    )
        if unseen:
            raise NotVerified(f"the service does not list {min(unseen)}, which its log has")


def _open_checkpoint(
    what: str, note: str, origin: str, lineage: Sequence[ServiceKeys]
) -> Checkpoint:
    try:
        return open_checkpoint(note, origin, lineage)
    except (InvalidInput, NotVerified) as error:
        raise type(error)(f"{what}: {error}") from None
