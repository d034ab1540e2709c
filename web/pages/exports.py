"""The Exports page: a handoff's downloadable files and code snippets."""

import copy
import json
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...api.routes.evidence import download_bundle, sign_statement
from ...core.authority.refusals import Code, refuse
from ...core.base.model import HandoffId
from ...core.views.replies import Status
from ...core.views.selection import Selection
from ...ledger import lookups, read
from ...ledger.export import subjects
from ...ledger.read import Reader
from ..rendering import render
from ..request_context import RequestContext, RequestDep
from . import snippets
from .handoffs import load_events, load_heading
from .snippet_parents import receiver_with_a_key_file, working_parent
from .statements import load_statement

router = APIRouter(prefix="/handoffs/{handoff_id}/exports")

_File = Literal["packet", "events", "receipt", "statement", "bundle", "tree", "trust", "openapi"]


@router.get("")
async def show_exports(request: Request, handoff_id: HandoffId, req: RequestDep) -> Response:
    page = await req.read(load_heading, handoff_id)
    page |= await req.read(_bundles, handoff_id)
    page |= await req.read(_code, page["handoff"], None if req.sandbox else req.site.origin)
    page |= await load_statement(req, page["handoff"])
    return render(request, "exports.html", **page)


@router.get("/{file}.json")
async def download(handoff_id: HandoffId, file: _File, req: RequestDep) -> Response:
    status = await req.read(read.handoffs.status, handoff_id)
    name = "trust" if file == "trust" else f"{handoff_id}.{file}"
    saving = {"Content-Disposition": f'attachment; filename="{name}.json"'}
    if file in ("bundle", "tree"):
        selection = Selection(link=handoff_id, tree=file == "tree")
        return await download_bundle(req.site.service, req.reader, selection, saving)
    if file == "statement":
        text = (await sign_statement(req.site.service, req.reader, handoff_id)).text(2)
    elif file == "openapi":
        text = json.dumps(_openapi_for(status, req), indent=1)
    else:
        text = json.dumps(await req.read(_record, status, file), indent=2)
    return Response(text + "\n", headers=saving, media_type="application/json")


def _bundles(db: Connection, reader: Reader, handoff_id: str) -> dict[str, bool]:
    def may_export(tree: bool) -> bool:
        return subjects.may_export(db, reader, Selection(link=handoff_id, tree=tree))

    has_children = bool(read.chains.tree(db, reader, handoff_id).below)
    return {
        "has_children": has_children,
        "may_export": may_export(tree=False),
        "may_export_tree": has_children and may_export(tree=True),
    }


def _code(db: Connection, reader: Reader, handoff: Status, url: str | None) -> dict[str, Any]:
    """Return snippets that work: for this service at `url`, or else for one of the reader's own."""
    terms = snippets.terms_of(handoff)
    receiver = url and receiver_with_a_key_file(db, reader, handoff)
    mcp = snippets.receiving(receiver, url) if url and receiver else {}
    if url and (parent := working_parent(db, reader, handoff, terms)):
        sender, terms = handoff.packet.sender, terms | {"parent": parent.id}
        code = snippets.sending(handoff.id, sender, terms, url) | mcp
        return {"parent": parent, "steps": {}, "snippets": code}
    example, url = snippets.example_for(handoff), snippets.EXAMPLE_URL
    code = snippets.sending(handoff.id, example.sender, example.terms, url)
    code |= mcp or snippets.receiving(example.receiver, url, snippets.EXAMPLE_HOME)
    return {"parent": None, "steps": example.steps, "snippets": code}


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
