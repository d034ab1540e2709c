"""Set and remove the destinations of notices. A stored address or secret is never shown."""

from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...client import commands
from ...client._transport.signer import CommandDraft
from ...core.base.model import valid_name
from ...core.identity.destinations import OCCASIONS, Destination, DestinationStatus, Target
from ...core.rules.registry import require_admin
from ...ledger import read
from ...ledger.lookups import SqlRecords
from ...ledger.read import Reader
from ..forms import FormDep, errors_at
from ..request_context import RequestDep
from .lists import ListDep, live_page
from .signing import dry_run, for_signing, show_preview

router = APIRouter(prefix="/admin/destinations")


@router.get("")
async def show_destinations(request: Request, req: RequestDep, query: ListDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        found = read.registry.list_destinations(db, reader).items
        return {"query": query, "places": query.slice(found, _words_of), "occasions": OCCASIONS}

    return await live_page(request, req, "destinations", load)


@router.post("")
async def preview_destination(request: Request, req: RequestDep, form: FormDep) -> Response:
    require_admin(req.me, "set a destination")
    with errors_at("name"):
        name = valid_name(form.required("name", "Give a name, such as finance-chat."))
    occasions = [each for each in OCCASIONS if form[f"occasion.{each}"]]
    place = Destination.of({"name": name, "kind": form["kind"], "occasions": occasions})
    with errors_at("audience"):
        audience = form["audience"].replace(",", " ").replace(": ", ":").split()
        place = Destination.of(place.fields() | {"audience": audience})
    with errors_at("address"):
        address = form.required("address", "Give the URL or the mail address.")
        draft, secret = commands.set_destination(place, address)
    with errors_at("audience"):
        await req.read(dry_run, draft)
    exists = await req.read(lambda db, reader: SqlRecords(db, reader.tenant).has_destination(name))
    shown = {
        "it": place,
        "where": Target(address=address).where,
        "secret": secret,
        "new_destination": None if exists else name,
    }
    return await show_preview(request, req, "destination", draft, **shown)


@router.post("/remove")
async def draft_removal(form: FormDep, req: RequestDep) -> Response:
    draft = CommandDraft("remove_destination", name=valid_name(form["name"]))
    await req.read(dry_run, draft)
    return await for_signing(req, draft)


def _words_of(status: DestinationStatus) -> tuple[str, ...]:
    it = status.destination
    return (it.name, it.kind, status.where, *it.audience, *it.occasions)
