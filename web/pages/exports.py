"""The Exports page: a handoff's downloadable files and code snippets."""

import asyncio
import copy
import json
from typing import Literal

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...api.routes.evidence import export_bundle
from ...core.authority.refusals import Code, refuse
from ...core.base import limits
from ...core.base.model import HandoffId
from ...core.views.replies import Status
from ...core.views.selection import Selection
from ...ledger import lookups, read
from ...ledger.read import Reader
from ..rendering import render
from ..request_context import RequestContext, RequestDep
from .handoffs import load_events, load_heading
from .snippets import snippets

router = APIRouter(prefix="/handoffs/{handoff_id}/exports")

_File = Literal["packet", "events", "receipt", "bundle", "trust", "openapi"]
_LOCAL_URL = "http://localhost:8400"


@router.get("")
async def show_exports(request: Request, handoff_id: HandoffId, req: RequestDep) -> Response:
    page, site = await req.read(load_heading, handoff_id), req.site
    code = snippets(page["handoff"], _LOCAL_URL if site.is_public_demo else site.origin)
    return render(request, "exports.html", snippets=code, **page)


@router.get("/{file}.json")
async def download(handoff_id: HandoffId, file: _File, req: RequestDep) -> Response:
    status = await req.read(read.handoffs.status, handoff_id)
    if file == "bundle":
        bundle = await export_bundle(req.site.service, req.reader, Selection(link=handoff_id))
        text = await asyncio.to_thread(bundle.text, 1)
        limits.within_bytes("the export", len(text), limits.BUNDLE_BYTES)
    elif file == "openapi":
        text = json.dumps(_openapi_for(status, req), indent=1)
    else:
        text = json.dumps(await req.read(_record, status, file), indent=2)
    name = "trust" if file == "trust" else f"{handoff_id}.{file}"
    saving = {"Content-Disposition": f'attachment; filename="{name}.json"'}
    return Response(text + "\n", headers=saving, media_type="application/json")


def _record(db: Connection, reader: Reader, status: Status, file: _File) -> object:
    if file == "events":
        return [{"hash": it.hash, **it.plain()} for it in load_events(db, reader, status.id)]
    found = {
        "packet": status.packet,
        "receipt": lookups.receipt(db, status.id),
        "trust": lookups.trust(db, reader.tenant),
    }[file]
    if found is None:
        raise refuse(Code.NOT_FOUND, "only a verified handoff has a receipt", status.outlook)
    return found.plain()


def _openapi_for(status: Status, req: RequestContext) -> object:
    """Return the OpenAPI document, with this handoff as the example for reading one."""
    document = copy.deepcopy(req.site.api.openapi())
    reading = document["paths"]["/v1/handoffs/{handoff}"]["get"]
    reading["parameters"][0]["example"] = status.id
    reading["responses"]["200"]["content"]["application/json"]["example"] = status.plain()
    return document | {"servers": [{"url": req.site.origin}]}
