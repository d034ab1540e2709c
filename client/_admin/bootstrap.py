"""The commands that bootstrap a tenant. The first admin can sign them offline."""

from typing import Self

from pydantic import model_validator

from ...core.base.errors import InvalidInput, NotVerified
from ...core.base.model import Frozen
from ...core.crypto.envelope import Envelope, verify
from ...core.identity.members import Identity, Kind, Role
from ...core.policy import default_policy
from ...core.protocol.batch import Batch, Submission
from ...core.protocol.commands import Enrol
from .._transport.signer import MAX_COMMAND_LIFE, Signer


class BootstrapCommands(Frozen):
    """The first admin's signed enrolment, as admin and approver, and default policy. No secrets."""

    founding: tuple[Envelope, Envelope]

    @classmethod
    def signed_by(cls, admin: Signer) -> Self:
        identity = Identity(
            name=admin.name,
            kind=Kind.PERSON,
            roles=(Role.ADMIN, Role.APPROVER),
            keys=(admin.key.public,),
        )
        enrol = admin.command("enrol", life=MAX_COMMAND_LIFE, identity=identity)
        policy = admin.command("set_policy", life=MAX_COMMAND_LIFE, policy=default_policy())
        return cls(founding=(enrol.envelope, policy.envelope))

    @model_validator(mode="after")
    def _check_signatures(self) -> Self:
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
