"""Short-lived values, looked up by a secret: sessions, invitations and challenges.

They are in the database so that they survive a restart, and are single-use across all processes.
"""

from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from ...core.base.encoding import digest
from ...core.base.times import instant, to_iso
from ..db.tables import expiring_tokens


class Kind(StrEnum):
    SESSION = "session"
    INVITATION = "invitation"
    CHALLENGE = "challenge"
    LOGIN = "login"
    LOGIN_ATTEMPT = "login attempt"
    SIGN_OUT = "sign-out"


def login_secret(tenant: str, login: str | None) -> str:
    return f"{tenant} {login}"


def invitation_prefix(tenant: str, name: str | None = None) -> str:
    """Return the `holder` prefix of a tenant's invitations, or of those for one name."""
    return f"{tenant} {name} " if name else f"{tenant} "


def issue(
    db: Connection, kind: Kind, secret: str, until: datetime, body: str, holder: str | None = None
) -> None:
    """Store a token, replacing any earlier one of its kind for the same `holder`."""
    name, holder = _id(kind, secret), holder and f"{kind} {holder}"
    replaced = (expiring_tokens.c.id == name) | (expiring_tokens.c.until <= _now())
    db.execute(
        delete(expiring_tokens).where(
            replaced | (expiring_tokens.c.holder == holder) if holder else replaced
        )
    )
    db.execute(
        insert(expiring_tokens).values(id=name, holder=holder, until=to_iso(until), body=body)
    )


def find(db: Connection, kind: Kind, secret: str) -> str | None:
    body: str | None = db.scalar(select(expiring_tokens.c.body).where(_valid(kind, secret)))
    return body


def find_with_expiry(db: Connection, kind: Kind, secret: str) -> tuple[str, datetime] | None:
    row = db.execute(
        select(expiring_tokens.c.body, expiring_tokens.c.until).where(_valid(kind, secret))
    ).first()
    return (row.body, instant(row.until)) if row else None


def consume(db: Connection, kind: Kind, secret: str) -> str | None:
    """Delete a token and return its body. Only one of several concurrent callers gets it."""
    taken = delete(expiring_tokens).where(_valid(kind, secret)).returning(expiring_tokens.c.body)
    body: str | None = db.scalar(taken)
    return body


def find_by_holder(db: Connection, kind: Kind, prefix: str) -> list[str]:
    """Return the bodies of the unexpired tokens whose holder has this prefix."""
    query = select(expiring_tokens.c.body).where(
        _has_holder_prefix(kind, prefix), expiring_tokens.c.until > _now()
    )
    return list(db.scalars(query.order_by(expiring_tokens.c.holder)))


def delete_by_holder(db: Connection, kind: Kind, prefix: str) -> None:
    db.execute(delete(expiring_tokens).where(_has_holder_prefix(kind, prefix)))


def _has_holder_prefix(kind: Kind, prefix: str) -> ColumnElement[bool]:
    return expiring_tokens.c.holder.startswith(f"{kind} {prefix}", autoescape=True)


def _valid(kind: Kind, secret: str) -> ColumnElement[bool]:
    return (expiring_tokens.c.id == _id(kind, secret)) & (expiring_tokens.c.until > _now())


def _id(kind: Kind, secret: str) -> str:
    return digest(f"{kind} {secret}".encode(errors="replace"))


def _now() -> str:
    return to_iso(datetime.now(UTC))
