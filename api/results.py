"""Adding the acknowledgement and the changed subject to a reply's outcomes.

A second request for them could fail or be rate-limited, and the command would then seem lost.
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
from .auth import authenticate_reader
from .service import Service

_ONE = read.Paging(limit=1, page=None)


@dataclass(frozen=True)
class ReplyBuilder:
    """Builds the reply to one request, within a transaction that is already open."""

    service: Service
    batch: Batch
    authorization: str
    """The request's header. Anyone can resend a signed command, so that permits no read."""

    def __call__(self, db: Connection, outcomes: tuple[Outcome, ...]) -> Outcomes:
        if (statement := acknowledgement_of(self.batch.submissions, outcomes)) is None:
            return Outcomes(outcomes=outcomes)
        key = self.service.signer(db, self.batch.first.tenant).log_key
        signed = sign(PayloadType.ACKNOWLEDGEMENT, statement, key)
        reply, reader = Outcomes(outcomes=outcomes, acknowledgement=signed), self.reader(db)
        return with_subject(db, reader, reply) if reader else reply

    def reader(self, db: Connection) -> read.Reader | None:
        scheme, _, token = self.authorization.partition(" ")
        with suppress(Refused, InvalidInput):  # a bad token must not hide the outcome
            if scheme.lower() == "bearer":
                reader = authenticate_reader(db, self.service, token)
                return reader if reader.tenant == self.batch.first.tenant else None
        return None


def with_subject(db: Connection, reader: read.Reader, result: Outcomes) -> Outcomes:
    """Add the last command's subject in its current state, if the reader may still see it."""
    subject = result.outcomes[-1].subject
    name = subject.partition(":")[2]
    with suppress(Refused):
        if is_handoff(subject):
            return result.replace(handoff=read.handoffs.status(db, reader, subject))
        if is_action(subject):
            return result.replace(action=read.actions.action(db, reader, subject))
        if is_grant(subject):
            grants = read.chains.list_grants(db, reader, _ONE, None, id=subject).items
            return result.replace(grant=grants[0] if grants else None)
        if subject == identity_subject(name):
            members = read.registry.list_identities(db, reader, _ONE, name).items
            return result.replace(identity=members[0] if members else None)
    return result
