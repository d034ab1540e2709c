"""What a revision changed, as one reader may see it."""

from collections.abc import Sequence

from sqlalchemy import Connection

from ...core.authority.refusals import Code, Refused
from ...core.crypto.attachments import Attachment
from ...core.protocol.packet import Packet
from ...core.views.changes import Change, changes_between, contexts_to_compare
from ...ledger import read
from ...ledger.read import Reader


def changes_for(
    db: Connection,
    reader: Reader,
    handoff_id: str,
    packets: tuple[Packet, Packet],
    drafted: Sequence[Attachment] = (),
) -> tuple[Change, ...]:
    """`drafted` holds the context of a revision that is not signed yet."""
    stored = set(contexts_to_compare(*packets)) - {each.digest for each in drafted}
    try:
        contexts = [read.contexts.context(db, reader, handoff_id, it) for it in stored]
    except Refused as no:
        if no.code not in (Code.NOT_ALLOWED, Code.ERASED):
            raise
        return changes_between(*packets, unread=no.refusal.detail)
    return changes_between(*packets, [*contexts, *drafted])
