"""Invite someone, withdraw an invitation, and wait for a new one."""

import time

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from ...api.queries import Cursor
from ...client import commands
from ...client._transport.signer import CommandDraft
from ...core.base.encoding import digest
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.base.times import instant
from ...core.identity.join_codes import JoinCode
from ...core.identity.members import Role
from ...core.rules.registry import require_admin
from ...core.state.invitations import InvitationUse, nothing_to_withdraw
from ...ledger import lookups
from ...ledger.auth.expiring_tokens import open_invitations
from ...ledger.lookups import SqlRecords
from ...ledger.read import Reader, registry
from ...ledger.write.appending import last_cursor
from ..auth.new_keys import NewKey
from ..builder.values import names
from ..forms import FormDep, errors_at
from ..rendering import render
from ..request_context import RequestDep
from .signing import for_signing

router = APIRouter(prefix="/admin")

_MAX_WAIT = 25  # seconds


@router.post("/invite")
async def draft_invitation(form: FormDep, req: RequestDep) -> Response:
    """Draft an invitation. The browser has created its key, and never sends us the secret."""
    if (form["name"], form["existing"]) != (req.me.name, "add"):
        require_admin(req.me, "invite another")
    with errors_at("name"):
        name = valid_name(form.required("name", "Give a name, such as omar."))
    with errors_at("expires"):
        life = commands.invitation_life(form.optional("expires") or "24h")
    with errors_at("groups"):
        groups = [valid_name(each) for each in names(form["groups"])]
    roles = [role for role in Role if form[f"role.{role}"]]
    wanted = {"kind": form["kind"], "roles": roles, "groups": groups}
    key = NewKey(ed25519=form["ed25519"]).plain_key()
    known = await req.read(lambda db, reader: lookups.identity(db, reader.tenant, name))
    with errors_at("name"):
        if known and form["existing"] == "add":
            invite = CommandDraft("invite", identity=name, public_key=key)
        elif known and form["existing"] != "replace":
            raise InvalidInput(f"{name} is enrolled already. Use the buttons on their page.")
        else:
            invite = commands.invite(name, known, wanted, key, life)
        return await for_signing(req, invite)


@router.post("/uninvite")
async def draft_withdrawal(form: FormDep, req: RequestDep) -> Response:
    name = valid_name(form["name"])
    # The user may have opened another link since. Withdrawing that would hide the first one's use.
    if req.me.is_admin and (used := await req.read(_used_since, name, form["drawn"])):
        raise nothing_to_withdraw(name, used)
    return await for_signing(req, CommandDraft("uninvite", name=name))


@router.get("/used")
async def show_use(request: Request, req: RequestDep, name: str = "", drawn: str = "") -> Response:
    """Say who used an invitation that could not be withdrawn, and offer to revoke them."""
    require_admin(req.me, "see the invitations")
    used = await req.read(_used_since, valid_name(name), drawn) if name else None
    return render(request, "admin/used.html", used=used)


@router.get("/changes")
async def wait_for_an_invitation(
    request: Request, req: RequestDep, after: Cursor, invited: str
) -> Response:
    """Wait as `/changes` does, and for invitations, which are no events until they are used."""

    def load(db: Connection, reader: Reader) -> tuple[int, str]:
        return last_cursor(db, reader.tenant), digest_of_open(db, reader)

    require_admin(req.me, "see the invitations")
    service, deadline = req.site.service, time.monotonic() + _MAX_WAIT
    with (
        service.streams.holding(req.reader),
        service.ledger.wakeups.watch((req.reader.tenant,)) as watch,
    ):
        while True:
            found = await req.read(load)
            is_over = service.closing or time.monotonic() >= deadline
            if found != (after, invited) or is_over or await request.is_disconnected():
                return JSONResponse({"cursor": found[0]})
            await watch.change()


def digest_of_open(db: Connection, reader: Reader) -> str:
    return digest("".join(open_invitations(db, reader.tenant)).encode())


def pin_of(db: Connection, reader: Reader) -> str:
    """Return the part of a join code that pins the trust file."""
    return JoinCode.new(registry.trust(db, reader), None).pin.hex()


def _used_since(db: Connection, reader: Reader, name: str, drawn: str) -> InvitationUse | None:
    """Return the last use of an invitation for `name`, if the page was rendered before it."""
    last = SqlRecords(db, reader.tenant).last_invitation_use(name)
    return last if last and drawn and last.at >= instant(drawn) else None
