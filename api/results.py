"""What a reply shows of the thing that its commands changed, so that no second request is needed.

A second request could fail or be rate-limited, and its caller would then take the command for lost.
"""

from contextlib import suppress

from sqlalchemy import Connection

from ..core.ids import identity_subject, is_action, is_grant, is_handoff
from ..core.refusals import Refused
from ..core.replies import Outcomes
from ..ledger import reads

_ONE = reads.Paging(limit=1, page=None)


def with_subject(db: Connection, reader: reads.Reader, said: Outcomes) -> Outcomes:
    """Adds the last command's subject as it is now, if the reader may still see it."""
    subject = said.outcomes[-1].subject
    name = subject.partition(":")[2]
    with suppress(Refused):
        if is_handoff(subject):
            return said.but(handoff=reads.handoffs.status(db, reader, subject))
        if is_action(subject):
            return said.but(action=reads.actions.action(db, reader, subject))
        if is_grant(subject):
            grants = reads.registry.list_grants(db, reader, _ONE, None, id=subject).items
            return said.but(grant=grants[0] if grants else None)
        if subject == identity_subject(name):
            members = reads.registry.list_identities(db, reader, _ONE, name).items
            return said.but(identity=members[0] if members else None)
    return said
