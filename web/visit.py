"""Who is looking, and at what: their own tenant, or a sandbox."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from fastapi import Depends, Request
from sqlalchemy import Connection

from ..core.keys import PublicKey
from ..core.refusals import Code, Refused
from ..core.registry import Member
from ..ledger import sandboxes
from ..ledger.reads.reader import Reader, reader_for
from ..ledger.sandboxes import Sandbox
from .sessions import not_signed_in, signed_in
from .site import Site, TheSite

P = ParamSpec("P")
R = TypeVar("R")

SANDBOX = "/sandbox"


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


async def sandbox_of(site: Site, reader: Reader) -> Sandbox | None:
    """The server says which: no request names one."""
    theirs = {"owner": owner_name(reader), "key": reader.token.signer_key}
    which = {"name": reader.tenant} if site.is_public_demo else theirs
    return await site.service.ledger.read(sandboxes.find, **which)


def owner_name(reader: Reader) -> str:
    return f"{reader.tenant} {reader.identity.name}"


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


TheVisit = Annotated[Visit, Depends(_visit)]
