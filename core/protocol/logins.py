"""Identities from single sign-on. The service signs for them, within the policy's `login`."""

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

# The maximum age of the provider's last confirmation. Providers do not report group changes.
CONFIRMED_TO_SIGN = timedelta(minutes=5)
CONFIRMED_TO_READ = timedelta(minutes=15)


@dataclass(frozen=True)
class LiveLogin:
    since: datetime
    """The start of the period in which the login has not expired."""
    confirmed_at: datetime

    def is_confirmed(self, within: timedelta, now: datetime) -> bool:
        return now - self.confirmed_at <= within


def login_id(issuer: str, subject: str) -> str:
    """Return a person's stable id. Unlike a name or an email address, it is never reassigned."""
    return digest(canonical([issuer, subject]))


def to_identity_name(text: str) -> str:
    """Return the closest valid identity name, which may be empty."""
    letters = unicodedata.normalize("NFKD", text.partition("@")[0].casefold())
    plain = "".join(each for each in letters if not unicodedata.combining(each))
    return re.sub(r"[^a-z0-9._-]+", "-", plain).strip("._-")[:52]


def login_signer(service: ServiceKeys) -> Member:
    return Member(name=LOGIN, kind=Kind.AGENT, keys=(service.key,))


def require_login_command_allowed(
    command: commands.Command, policy: Policy | None, member: Member | None
) -> None:
    """Check that `LOGIN` may sign the command. `member` is the identity that it names."""
    match command:
        case commands.Invite(newcomer=new) if new and new.login and new.kind is Kind.PERSON:
            roles, groups = new.roles, new.groups
        case commands.Amend(add_devices=(), drop_devices=()) if member and member.login:
            roles, groups = command.add_roles, command.add_groups
        case _:
            raise _not_allowed_error()
    if not login_can_give(policy, roles, groups):
        raise _not_allowed_error()


def login_can_give(policy: Policy | None, roles: Iterable[str], groups: Iterable[str]) -> bool:
    maximum = policy.login.maximum if policy and policy.login else None
    return maximum is not None and {*roles} <= {*maximum.roles} and {*groups} <= {*maximum.groups}


def login_expired_error(name: str) -> Refused:
    advice = "Sign in to the web UI again, through your organisation."
    return refuse(Code.UNAUTHENTICATED, f"the login of {name} has run out", advice)


def login_unconfirmed_error(name: str) -> Refused:
    detail = f"the provider has not confirmed {name} in the last few minutes"
    advice = "Sign in to the web UI through your organisation, and then do this again."
    return refuse(Code.UNAUTHENTICATED, detail, advice)


def _not_allowed_error() -> Refused:
    detail = "a login vouches only for its own people, with the roles and groups in the policy"
    return refuse(Code.NOT_ALLOWED, detail, "Ask an admin.")
