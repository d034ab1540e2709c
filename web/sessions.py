"""A browser's session and its cookies. A session only ever reads."""

import secrets
from datetime import timedelta
from urllib.parse import urlsplit

from fastapi import Request, Response
from sqlalchemy import Connection

from ..client.signer import now
from ..core.commands import Signed
from ..core.ids import is_sandbox
from ..core.refusals import Code, Refused, refuse
from ..ledger import tickets
from ..ledger.reads.reader import Reader, reader_for
from .site import Site

_LIFE = timedelta(hours=12)


async def signed_in(request: Request, site: Site) -> Reader | None:
    def read(db: Connection, secret: str) -> Reader | None:
        found = tickets.find(db, tickets.Kind.SESSION, secret)
        session = Signed.model_validate_json(found) if found else None
        if session is None or is_sandbox(session.tenant) != site.is_public_demo:
            return None
        try:
            return reader_for(db, session)
        except Refused:  # its key or its identity has been revoked since
            return None

    secret = cookie(request, site)
    return await site.service.ledger.read(read, secret) if secret else None


async def open_session(site: Site, response: Response, tenant: str, name: str, key: str) -> None:
    secret = secrets.token_urlsafe(32)
    life = site.sandbox_life if site.is_public_demo else _LIFE
    session = Signed(tenant=tenant, signer=name, signer_key=key, valid_until=now() + life)
    await site.service.ledger.write(
        tickets.issue, tickets.Kind.SESSION, secret, session.valid_until, session.text()
    )
    set_cookie(site, response, secret, life)
    if site.provider:  # a login does not say which of their keys this browser has
        set_cookie(site, response, key, timedelta(days=365), "key")


async def close_session(site: Site, request: Request, response: Response) -> None:
    if secret := cookie(request, site):
        await site.service.ledger.write(tickets.take, tickets.Kind.SESSION, secret)
    set_cookie(site, response, "", timedelta())


def not_signed_in() -> Refused:
    advice = "Sign in again in another tab, and then go on here."
    return refuse(Code.UNAUTHENTICATED, "you are not signed in", advice)


def cookie(request: Request, site: Site, purpose: str = "") -> str:
    return request.cookies.get(_cookie_name(site, purpose), "")


def _cookie_name(site: Site, purpose: str) -> str:
    """Cookies ignore ports, so two services on one machine need a name each."""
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
