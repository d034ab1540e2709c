"""What a tenant's first admin signs, which can be done far from the service."""

from datetime import timedelta
from typing import Self

from pydantic import model_validator

from ...core.base import limits
from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.model import Frozen
from ...core.crypto.envelope import Envelope, verify
from ...core.identity.members import Identity, Kind, Role
from ...core.policy import default_policy
from ...core.protocol.batch import Batch, Submission
from ...core.protocol.commands import Enrol
from .._transport.signer import Signer

LONGEST_LIFE: timedelta = limits.COMMAND_VALIDITY - limits.CLOCK_SKEW


class Founding(Frozen):
    """Its own enrolment, as admin and approver; and the default policy. It holds no secret."""

    founding: tuple[Envelope, Envelope]

    @classmethod
    def by(cls, founder: Signer) -> Self:
        identity = Identity(
            name=founder.name,
            kind=Kind.PERSON,
            roles=(Role.ADMIN, Role.APPROVER),
            keys=(founder.key.public,),
        )
        enrol = founder.command("enrol", life=LONGEST_LIFE, identity=identity)
        policy = founder.command("set_policy", life=LONGEST_LIFE, policy=default_policy())
        return cls(founding=(enrol.envelope, policy.envelope))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        try:
            for envelope in self.founding:
                verify(envelope, self.enrolment.identity.keys[:1])
        except NotVerified as error:
            raise InvalidInput(f"has been changed since it was signed: {error}") from None
        return self

    @property
    def batches(self) -> list[Batch]:
        return [Batch((Submission.of(each, ()),)) for each in self.founding]

    @property
    def enrolment(self) -> Enrol:
        first = self.batches[0].first
        if not isinstance(first, Enrol):
            raise InvalidInput("does not begin with an enrolment")
        return first
