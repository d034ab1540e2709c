"""What a provider's groups give here. The service can vouch for no more than this."""

from collections.abc import Collection
from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field, model_validator

from ..base import limits
from ..base.lenient import Filled
from ..base.model import InvalidField
from ..base.times import Duration
from ..identity.members import Groups, Role, Roles
from ..terms.contract import Reference

_LONGEST = timedelta(days=7)


class Gives(Filled):
    roles: Roles = ()
    groups: Groups = ()

    @model_validator(mode="after")
    def _makes_no_admin(self) -> Self:
        # Or whoever has the service's key could make one, and so bring about anything.
        if Role.ADMIN in self.roles:
            raise InvalidField(("roles",), "no login makes an admin; use `handoff invite` for that")
        return self


class Login(Filled):
    groups: Annotated[dict[Reference, Gives], Field(min_length=1, max_length=limits.GROUPS)]
    """By the provider's names. Only their members can sign in."""
    lifetime: Duration = timedelta(hours=12)

    @model_validator(mode="after")
    def _is_short(self) -> Self:
        if self.lifetime > _LONGEST:
            raise InvalidField(("lifetime",), "must be 7d or less")
        return self

    @property
    def most(self) -> Gives:
        return self.gives(self.groups) or Gives()

    def gives(self, theirs: Collection[str]) -> Gives | None:
        """None if no group of theirs is listed."""
        found = [gives for name, gives in self.groups.items() if name in theirs]
        roles = [role for each in found for role in each.roles]
        groups = list({group for each in found for group in each.groups})
        return Gives.of({"roles": roles, "groups": groups}) if found else None
