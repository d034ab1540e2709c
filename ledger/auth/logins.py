"""Who came by which login, and until when that holds."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, select

from ...core.base.ids import identity_subject
from ...core.base.model import digest_of
from ...core.base.times import instant, stamp
from ...core.identity.members import Member
from ...core.policy import Login
from ...core.protocol.events import Event
from ...core.protocol.logins import LiveLogin
from ..db.tables import events, identities
from . import expiring_tokens

# A provider's own session can last as long as it likes, so a sign-out is kept for good.
_SIGN_OUT_LIFE = timedelta(days=36_500)


def member_behind(db: Connection, tenant: str, login: str) -> Member | None:
    query = select(identities.c.body).filter_by(tenant=tenant).order_by(identities.c.position)
    found = map(
        Member.model_validate_json, db.scalars(query.where(identities.c.body.contains(login)))
    )
    return next((each for each in found if each.login == login), None)


def live(db: Connection, tenant: str, login: str | None, rules: Login | None) -> LiveLogin | None:
    """A change to the policy's `login` ends every login, since each was worked out by it."""
    found = expiring_tokens.find_with_expiry(
        db, expiring_tokens.Kind.LOGIN, expiring_tokens.login_secret(tenant, login)
    )
    if found is None or rules is None:
        return None
    body, until = found
    by, _, since = body.partition(" ")
    if by != digest_of(rules):
        return None
    # One that the first release stored does not say when it began.
    began = instant(since) if since else datetime.fromtimestamp(0, UTC)
    return LiveLogin(since=began, confirmed_at=until - rules.lifetime)


def begin(db: Connection, tenant: str, login: str, rules: Login, now: datetime) -> None:
    """It stays out of the record, where each sign-in would lengthen every later bundle."""
    earlier = live(db, tenant, login, rules)
    body = f"{digest_of(rules)} {stamp(earlier.since if earlier else now)}"
    secret = expiring_tokens.login_secret(tenant, login)
    expiring_tokens.issue(db, expiring_tokens.Kind.LOGIN, secret, now + rules.lifetime, body)


def end(db: Connection, tenant: str, login: str) -> None:
    expiring_tokens.take(
        db, expiring_tokens.Kind.LOGIN, expiring_tokens.login_secret(tenant, login)
    )


def note_sign_out(db: Connection, tenant: str, login: str, now: datetime) -> None:
    secret = expiring_tokens.login_secret(tenant, login)
    expiring_tokens.issue(
        db, expiring_tokens.Kind.SIGN_OUT, secret, now + _SIGN_OUT_LIFE, stamp(now)
    )


def key_revoked_at(db: Connection, tenant: str, member: Member) -> datetime | None:
    """When a key of theirs was last revoked."""
    if not member.revoked_keys:
        return None
    theirs = {"tenant": tenant, "subject": identity_subject(member.name), "type": "key_revoked"}
    query = select(events.c.body).filter_by(**theirs).order_by(events.c.number.desc()).limit(1)
    return Event.model_validate_json(db.scalars(query).one()).at


def must_authenticate_after(db: Connection, tenant: str, member: Member) -> datetime | None:
    """Their last sign-out or lost key. That browser may still be signed in at the provider."""
    secret = expiring_tokens.login_secret(tenant, member.login)
    signed_out = expiring_tokens.find(db, expiring_tokens.Kind.SIGN_OUT, secret)
    moments = (instant(signed_out) if signed_out else None, key_revoked_at(db, tenant, member))
    return max(filter(None, moments), default=None)
