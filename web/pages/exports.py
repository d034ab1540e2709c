"""A handoff's files and snippets."""

import asyncio
import copy
import json
from typing import Literal

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...api.routes.evidence import exported
from ...core.authority.refusals import Code, refuse
from ...core.base import limits
from ...core.base.model import HandoffId
from ...core.views.replies import Status
from ...core.views.selection import Selection
from ...ledger import lookups, read
from ...ledger.read import Reader
from ..rendering import render
from ..request_context import TheVisit, Visit
from .handoffs import events_of, heading
from .snippets import snippets

router = APIRouter(prefix="/handoffs/{handoff_id}/exports")

_File = Literal["packet", "events", "receipt", "bundle", "trust", "openapi"]
_AT_HOME = "http://localhost:8400"


@router.get("")
async def show_exports(request: Request, handoff_id: HandoffId, visit: TheVisit) -> Response:
    page, site = await visit.read(heading, handoff_id), visit.site
    code = snippets(page["handoff"], _AT_HOME if site.is_public_demo else site.origin)
    return render(request, "exports.html", snippets=code, **page)


@router.get("/{file}.json")
async def download(handoff_id: HandoffId, file: _File, visit: TheVisit) -> Response:
    status = await visit.read(read.handoffs.status, handoff_id)
    if file == "bundle":
        bundle = await exported(visit.site.service, visit.reader, Selection(link=handoff_id))
        text = await asyncio.to_thread(bundle.text, 1)
        limits.within_bytes("the export", len(text), limits.BUNDLE_BYTES)
    elif file == "openapi":
        text = json.dumps(_openapi_for(status, visit), indent=1)
    else:
        text = json.dumps(await visit.read(_record, status, file), indent=2)
    name = "trust" if file == "trust" else f"{handoff_id}.{file}"
    saving = {"Content-Disposition": f'attachment; filename="{name}.json"'}
    return Response(text + "\n", headers=saving, media_type="application/json")


def _record(db: Connection, reader: Reader, status: Status, file: _File) -> object:
    if file == "events":
        return [{"hash": it.hash, **it.plain()} for it in events_of(db, reader, status.id)]
    found = {
        "packet": status.packet,
        "receipt": lookups.receipt(db, status.id),
        "trust": lookups.trust(db, reader.tenant),
    }[file]
    if found is None:
        raise refuse(Code.NOT_FOUND, "only a verified handoff has a receipt", status.outlook)
    return found.plain()


def _openapi_for(status: Status, visit: Visit) -> object:
    """The whole API, with this handoff as the example of reading one."""
    document = copy.deepcopy(visit.site.api.openapi())
    reading = document["paths"]["/v1/handoffs/{handoff}"]["get"]
    reading["parameters"][0]["example"] = status.id
    reading["responses"]["200"]["content"]["application/json"]["example"] = status.plain()
    return document | {"servers": [{"url": visit.site.origin}]}
