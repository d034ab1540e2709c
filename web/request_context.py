"""Who is looking, and at what: their own tenant, or a sandbox."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request
from sqlalchemy import Connection

from ..core.authority.refusals import Code, Refused, refuse
from ..core.crypto.keys import PublicKey
from ..core.identity.members import Member
from ..ledger import sandboxes
from ..ledger.read.reader import Reader, reader_for
from ..ledger.sandboxes import Sandbox
from .auth.sessions import not_signed_in, signed_in
from .site import Site, TheSite

P = ParamSpec("P")
R = TypeVar("R")

SANDBOX = "/sandbox"
VIEWER = "Handoff-Viewer"
"""The header in which a page's script says whom the page was drawn for."""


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
    def viewer(self) -> str:
        return owner_name(self.reader)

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


async def sandbox_of(site: Site, reader: Reader) -> Sandbox | None:
    """The server says which: no request names one."""
    theirs = {"owner": owner_name(reader), "key": reader.token.signer_key}
    which = {"name": reader.tenant} if site.is_public_demo else theirs
    return await site.service.ledger.read(sandboxes.find, **which)


def owner_name(reader: Reader) -> str:
    return f"{reader.tenant} {reader.identity.name}"


async def require_own_page(site: Site, reader: Reader, viewer: str) -> None:
    """For what a real page and a sandbox's page may both ask for."""
    if viewer != owner_name(reader):
        sandbox = await sandbox_of(site, reader)
        if not sandbox or viewer != f"{sandbox.name} {sandbox.visitor}":
            raise _drawn_for_another(reader)


def _drawn_for_another(reader: Reader) -> Refused:
    name = reader.identity.name
    return refuse(
        Code.NOT_ALLOWED,
        f"this page belongs to another sign-in or sandbox; the browser is signed in as {name}",
        f"Load the page again to go on as {name}, or sign in as yourself in another tab.",
    )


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
    # Tabs share a cookie, so it may belong to someone who signed in after this page was drawn.
    viewer = request.headers.get(VIEWER)
    is_navigation = request.method == "GET" and viewer is None
    if not is_navigation and viewer != visit.viewer:
        raise _drawn_for_another(reader)
    return visit


TheVisit = Annotated[Visit, Depends(_visit)]
