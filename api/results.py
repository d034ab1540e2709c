"""What a reply has beside the outcomes: the acknowledgement, and the thing that they changed.

A second request could fail or be rate-limited, and its caller would then take the command for lost.
"""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from ..core.authority.refusals import Refused
from ..core.base.errors import InvalidInput
from ..core.base.ids import identity_subject, is_action, is_grant, is_handoff
from ..core.crypto.envelope import PayloadType, sign
from ..core.evidence.acknowledgement import acknowledgement_of
from ..core.protocol.batch import Batch
from ..core.protocol.outcomes import Outcome
from ..core.views.replies import Outcomes
from ..ledger import read
from .auth import reader_in
from .service import Service

_ONE = read.Paging(limit=1, page=None)


@dataclass(frozen=True)
class Answer:
    """Builds the reply to one request, within a transaction that is open anyway."""

    service: Service
    batch: Batch
    authorization: str
    """Whoever has a signed command can send it, so its signature is no permission to read."""

    def __call__(self, db: Connection, outcomes: tuple[Outcome, ...]) -> Outcomes:
        if (said := acknowledgement_of(self.batch.submissions, outcomes)) is None:
            return Outcomes(outcomes=outcomes)
        key = self.service.signer(db, self.batch.first.tenant).log_key
        signed = sign(PayloadType.ACKNOWLEDGEMENT, said, key)
        answer, reader = Outcomes(outcomes=outcomes, acknowledgement=signed), self.reader(db)
        return with_subject(db, reader, answer) if reader else answer

    def reader(self, db: Connection) -> read.Reader | None:
        scheme, _, token = self.authorization.partition(" ")
        with suppress(Refused, InvalidInput):  # a bad token must not hide the outcome
            if scheme.lower() == "bearer":
                reader = reader_in(db, self.service, token)
                return reader if reader.tenant == self.batch.first.tenant else None
        return None


def with_subject(db: Connection, reader: read.Reader, said: Outcomes) -> Outcomes:
    """Adds the last command's subject as it is now, if the reader may still see it."""
    subject = said.outcomes[-1].subject
    name = subject.partition(":")[2]
    with suppress(Refused):
        if is_handoff(subject):
            return said.but(handoff=read.handoffs.status(db, reader, subject))
        if is_action(subject):
            return said.but(action=read.actions.action(db, reader, subject))
        if is_grant(subject):
            grants = read.registry.list_grants(db, reader, _ONE, None, id=subject).items
            return said.but(grant=grants[0] if grants else None)
        if subject == identity_subject(name):
            members = read.registry.list_identities(db, reader, _ONE, name).items
            return said.but(identity=members[0] if members else None)
    return said
