"""What a revision changed, as one reader may see it."""

from collections.abc import Sequence

from sqlalchemy import Connection

from ...core.authority.refusals import Code, Refused
from ...core.crypto.attachments import Attachment
from ...core.protocol.packet import Packet
from ...core.views.changes import Change, changes_between, contexts_to_compare
from ...ledger import read
from ...ledger.read import Reader


def load_changes(
    db: Connection,
    reader: Reader,
    handoff_id: str,
    packets: tuple[Packet, Packet],
    unsigned: Sequence[Attachment] = (),
) -> tuple[Change, ...]:
    """Return what a revision changed, for this reader. `unsigned` holds a draft's context."""
    stored = set(contexts_to_compare(*packets)) - {each.digest for each in unsigned}
    try:
        contexts = [read.handoffs.context(db, reader, handoff_id, it) for it in stored]
    except Refused as error:
        if error.code not in (Code.NOT_ALLOWED, Code.ERASED):
            raise
        return changes_between(*packets, unread=error.refusal.detail)
    return changes_between(*packets, [*contexts, *unsigned])
