"""Browser sessions and their cookies. A session can only read: every write needs a signature."""

import re
import secrets
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from fastapi import Request, Response
from sqlalchemy import Connection

from ...client._transport.signer import now
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.ids import is_sandbox
from ...core.identity.members import Member
from ...core.protocol.commands import Signed
from ...core.protocol.logins import CONFIRMED_TO_READ
from ...ledger import lookups
from ...ledger.auth import logins
from ...ledger.auth.expiring_tokens import Kind, consume, find, issue
from ...ledger.db.locks import lock_tenant
from ...ledger.read.reader import Reader, reader_for
from ..site import Site

_LIFE = timedelta(hours=12)


async def signed_in(request: Request, site: Site) -> Reader | None:
    def load(db: Connection, secret: str) -> Reader | None:
        if (session := _session(db, site, secret)) is None:
            return None
        try:
            reader = reader_for(db, session)
        except Refused:  # its key or identity has been revoked, or its login has expired
            return None
        return None if _predates_revoked_key(db, session, reader.identity) else reader

    if not (secret := cookie(request, site)):
        return None
    reader = await site.service.ledger.read(load, secret)
    site.service.callers.remember(secret, reader.token if reader else None)
    return reader


def session_since(db: Connection, site: Site, secret: str, member: Member) -> datetime | None:
    """Return when a session was opened, if it is the member's and a confirmation can renew it."""
    session = _session(db, site, secret)
    if not session or (session.tenant, session.signer) != (site.tenant, member.name):
        return None
    if session.signer_key not in member.current_keys or _predates_revoked_key(db, session, member):
        return None
    return session.valid_until - _LIFE


async def needs_only_confirmation(request: Request, site: Site) -> bool:
    """Return whether this browser's session only needs the provider to confirm its user again."""

    def load(db: Connection, secret: str) -> bool:
        session = _session(db, site, secret)
        member = lookups.identity(db, session.tenant, session.signer) if session else None
        if not (session and member and member.login and member.may_sign_with(session.signer_key)):
            return False
        login = lookups.SqlRecords(db, session.tenant).login(member)
        return login is not None and not login.is_confirmed(CONFIRMED_TO_READ, now())

    secret = cookie(request, site)
    return bool(site.provider and secret) and await site.service.ledger.read(load, secret)


def _session(db: Connection, site: Site, secret: str) -> Signed | None:
    found = find(db, Kind.SESSION, secret)
    session = Signed.model_validate_json(found) if found else None
    return session if session and is_sandbox(session.tenant) == site.is_public_demo else None


def _predates_revoked_key(db: Connection, session: Signed, member: Member) -> bool:
    """Check for any revoked key: a login session only guesses which key its browser has."""
    revoked_at = logins.key_revoked_at(db, session.tenant, member) if member.login else None
    return revoked_at is not None and session.valid_until - _LIFE < revoked_at


async def open_session(site: Site, response: Response, tenant: str, name: str, key: str) -> None:
    secret = secrets.token_urlsafe(32)
    life = site.sandbox_life if site.is_public_demo else _LIFE
    until = now() + life
    session = Signed(tenant=tenant, signer=name, signer_key=key, valid_until=until)
    await site.service.ledger.write(issue, Kind.SESSION, secret, until, session.text())
    set_cookie(site, response, secret, life)


async def end_session(site: Site, request: Request) -> None:
    await site.service.ledger.write(consume, Kind.SESSION, cookie(request, site))


async def close_session(site: Site, request: Request, response: Response) -> None:
    if secret := cookie(request, site):
        await site.service.ledger.write(_sign_out, site, secret)
    set_cookie(site, response, "", timedelta())


def _sign_out(db: Connection, site: Site, secret: str) -> None:
    """End a session. A user who has a login must then authenticate at the provider again."""
    session = _session(db, site, secret)
    member = lookups.identity(db, session.tenant, session.signer) if session else None
    if session and member and member.login:
        lock_tenant(db, session.tenant)  # a sign-in reads the sign-out under the same lock
        logins.record_sign_out(db, session.tenant, member.login, now())
    consume(db, Kind.SESSION, secret)


def not_signed_in() -> Refused:
    advice = "Sign in again in another tab, and then go on here. If you cannot, ask an admin."
    return refuse(Code.UNAUTHENTICATED, "you are not signed in", advice)


def cookie(request: Request, site: Site, purpose: str = "") -> str:
    return request.cookies.get(_cookie_name(site, purpose), "")


def cookie_purposes(request: Request, site: Site, prefix: str) -> list[str]:
    """Return the purposes with a prefix for which the browser has a cookie, oldest first."""
    ours = re.compile(re.escape(_cookie_name(site, prefix)) + r"([\w-]+)", re.ASCII)
    return [prefix + found[1] for name in request.cookies if (found := ours.fullmatch(name))]


def _cookie_name(site: Site, purpose: str) -> str:
    """Include the port: cookies ignore ports, and two services may share a machine."""
    origin = urlsplit(site.origin)
    name = "-".join(filter(None, ("handoff", str(origin.port or "session"), purpose)))
    return "__Host-" * (origin.scheme == "https") + name


def set_cookie(
    site: Site, response: Response, value: str, life: timedelta, purpose: str = ""
) -> None:
    # Lax, so that a link in a message opens its page. No GET signs or decides anything.
    response.set_cookie(
        _cookie_name(site, purpose),
        value,
        max_age=int(life.total_seconds()),
        secure=site.origin.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
