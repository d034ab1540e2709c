"""The contexts of a handoff's revisions."""

from sqlalchemy import Connection

from ...core.authority.refusals import Code, refuse
from ...core.base import limits
from ...core.crypto.attachments import Attachment
from ...core.protocol.events import Created, Revised
from ...core.state import access
from .handoffs import list_events, status
from .reader import Paging, Reader, attachment


def context(db: Connection, reader: Reader, handoff_id: str, digest: str) -> Attachment:
    """The context with that digest, which the packet or an earlier revision of it names."""
    if not access.may_read_earlier_contexts(reader.identity, status(db, reader, handoff_id)):
        detail = "only its sender, principal, approvers, auditors and admins read earlier contexts"
        raise refuse(Code.NOT_ALLOWED, detail, "Ask its sender what changed.")
    events = list_events(db, reader, handoff_id, Paging(limits.EXPORT_EVENTS, None)).items
    facts = (each.event.fact for each in events)
    if not any(isinstance(it, Created | Revised) and it.packet.context == digest for it in facts):
        raise refuse(Code.NOT_FOUND, "no revision names that context", "Check the digest.")
    return attachment(db, reader, handoff_id, digest)
