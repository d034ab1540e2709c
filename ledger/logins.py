"""Who came by which login, and until when that holds."""

from datetime import datetime

from sqlalchemy import Connection, select

from ..core.model import digest_of
from ..core.policy import Login
from ..core.registry import Member
from . import tickets
from .tables import identities


def member_behind(db: Connection, tenant: str, login: str) -> Member | None:
    query = select(identities.c.body).filter_by(tenant=tenant).order_by(identities.c.position)
    found = map(
        Member.model_validate_json, db.scalars(query.where(identities.c.body.contains(login)))
    )
    return next((each for each in found if each.login == login), None)


def begin(db: Connection, tenant: str, login: str, rules: Login, now: datetime) -> None:
    """It stays out of the record, where each sign-in would lengthen every later bundle."""
    tickets.issue(
        db,
        tickets.Kind.LOGIN,
        tickets.login_secret(tenant, login),
        now + rules.lifetime,
        digest_of(rules),
    )


def end(db: Connection, tenant: str, login: str) -> None:
    tickets.take(db, tickets.Kind.LOGIN, tickets.login_secret(tenant, login))
