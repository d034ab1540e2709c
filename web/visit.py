"""Who is looking, and at what: their own tenant, or a sandbox. A session only ever reads."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Concatenate, ParamSpec, TypeVar
from urllib.parse import urlsplit

from fastapi import Depends, Request, Response
from sqlalchemy import Connection

from ..client.signer import now
from ..core.commands import Signed
from ..core.ids import is_sandbox
from ..core.keys import PublicKey
from ..core.refusals import Code, Refused, refuse
from ..core.registry import Member
from ..ledger import sandboxes, tickets
from ..ledger.reads.reader import Reader, reader_for
from ..ledger.sandboxes import Sandbox
from .site import Site, TheSite

P = ParamSpec("P")
R = TypeVar("R")

SANDBOX = "/sandbox"
SESSION_LIFE = timedelta(hours=12)


@dataclass(frozen=True)
class Visit:
    site: Site
    reader: Reader
    sandbox: Sandbox | None = None

    @property
    def base(self) -> str:
        return SANDBOX if self.sandbox else ""

    @property
    def me(self) -> Member:
        return self.reader.identity

    @property
    def key(self) -> PublicKey:
        """That with which this browser signed in, and with which it signs."""
        return self.me.key(self.reader.token.signer_key)

    async def read(
        self, query: Callable[Concatenate[Connection, Reader, P], R], *args: P.args, **kw: P.kwargs
    ) -> R:
        return await self.site.service.ledger.read(lambda db: query(db, self.reader, *args, **kw))


def base_of(request: Request) -> str:
    return SANDBOX if f"{request.scope['path']}/".startswith(f"{SANDBOX}/") else ""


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


async def sandbox_of(site: Site, reader: Reader) -> Sandbox | None:
    """The server says which: no request names one."""
    theirs = {"owner": owner_name(reader), "key": reader.token.signer_key}
    which = {"name": reader.tenant} if site.is_public_demo else theirs
    return await site.service.ledger.read(sandboxes.find, **which)


def owner_name(reader: Reader) -> str:
    return f"{reader.tenant} {reader.identity.name}"


async def open_session(site: Site, response: Response, tenant: str, name: str, key: str) -> None:
    secret = secrets.token_urlsafe(32)
    life = site.sandbox_life if site.is_public_demo else SESSION_LIFE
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


async def _visit(request: Request, site: TheSite) -> Visit:
    reader, sandbox = await signed_in(request, site), None
    if reader and base_of(request):
        sandbox = await sandbox_of(site, reader)
    if base_of(request) and not sandbox and (reader or site.is_public_demo):
        raise Refused(sandboxes.gone().refusal.but(code=Code.UNAUTHENTICATED.value))
    if reader is None:
        raise not_signed_in()
    site.service.rate.count(reader.tenant, reader.identity.name)
    if sandbox:
        token = reader.token.but(tenant=sandbox.name, signer=sandbox.visitor)
        reader = await site.service.ledger.read(reader_for, token)
        request.app.state.sandboxes.cue(sandbox)
    visit = request.state.visit = Visit(site, reader, sandbox)
    return visit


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


TheVisit = Annotated[Visit, Depends(_visit)]
