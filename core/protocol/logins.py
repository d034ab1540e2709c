"""People who come by a login. The service signs for them, within the policy's `login`."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from ..authority.refusals import Code, Refused, refuse
from ..base.encoding import canonical, digest
from ..base.ids import LOGIN
from ..identity.members import Kind, Member
from ..identity.service_keys import ServiceKeys
from ..policy import Policy
from . import commands

# How old the provider's last confirmation may be. It tells nobody when a person leaves a group.
CONFIRMED_TO_SIGN = timedelta(minutes=5)
CONFIRMED_TO_READ = timedelta(minutes=15)


@dataclass(frozen=True)
class LiveLogin:
    since: datetime
    """It has not lapsed from then on."""
    confirmed_at: datetime

    def is_confirmed(self, within: timedelta, now: datetime) -> bool:
        return now - self.confirmed_at <= within


def login_of(issuer: str, subject: str) -> str:
    """Who someone is. A name or a mail address can pass to another person, and this cannot."""
    return digest(canonical([issuer, subject]))


def name_from(text: str) -> str:
    """The nearest valid name, which may be empty."""
    letters = unicodedata.normalize("NFKD", text.partition("@")[0].casefold())
    plain = "".join(each for each in letters if not unicodedata.combining(each))
    return re.sub(r"[^a-z0-9._-]+", "-", plain).strip("._-")[:52]


def voucher(service: ServiceKeys) -> Member:
    return Member(name=LOGIN, kind=Kind.AGENT, keys=(service.key,))


def require_within_the_policy(
    command: commands.Command, policy: Policy | None, member: Member | None
) -> None:
    """All that `LOGIN` may sign. `member` is the identity that the command names."""
    match command:
        case commands.Invite(newcomer=new) if new and new.login and new.kind is Kind.PERSON:
            roles, groups = new.roles, new.groups
        case commands.Amend(add_devices=(), drop_devices=()) if member and member.login:
            roles, groups = command.add_roles, command.add_groups
        case _:
            raise _beyond()
    if not could_give(policy, roles, groups):
        raise _beyond()


def could_give(policy: Policy | None, roles: Iterable[str], groups: Iterable[str]) -> bool:
    most = policy.login.most if policy and policy.login else None
    return most is not None and {*roles} <= {*most.roles} and {*groups} <= {*most.groups}


def lapsed(name: str) -> Refused:
    advice = "Sign in to the pages again, through your organisation."
    return refuse(Code.UNAUTHENTICATED, f"the login of {name} has run out", advice)


def unconfirmed(name: str) -> Refused:
    detail = f"the provider has not confirmed {name} in the last few minutes"
    advice = "Sign in to the pages through your organisation, and then do this again."
    return refuse(Code.UNAUTHENTICATED, detail, advice)


def _beyond() -> Refused:
    detail = "a login vouches only for its own people, with the roles and groups in the policy"
    return refuse(Code.NOT_ALLOWED, detail, "Ask an admin.")
