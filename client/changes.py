"""Reading what a handoff's revisions changed, its context included."""

from collections.abc import Iterable

from ..core.authority.refusals import Code, Refused
from ..core.crypto.attachments import Attachment
from ..core.protocol.events import Event
from ..core.views.changes import Change, changes_between, contexts_to_compare, last_revision
from ._transport.remote import Remote, content_of


async def last_changes(remote: Remote, events: Iterable[Event]) -> tuple[Change, ...]:
    """Return what the last revision changed. `events` must have passed the bundle check."""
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
