"""The page of one action, where a person approves or denies it."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from ...client import Action, Client
from ...client._transport.signer import now
from ...core.authority.refusals import Code, refuse
from ...core.base.model import ActionId
from ...core.rules.actions import require_may_vote
from ...core.views.inbox import has_a_vote_left, may_decide
from ...ledger import read
from ...ledger.read import Reader
from ...ledger.write.appending import last_cursor
from ..drafting import draft_command, signing_request
from ..forms import Form, FormDep, errors_at
from ..rendering import render
from ..request_context import RequestDep
from .handoffs import none_if_gone
from .transitions import read_reason

router = APIRouter()


@router.get("/actions/{action_id}")
async def show_action(request: Request, action_id: ActionId, req: RequestDep) -> Response:
    return render(request, "action.html", **await req.read(_action, action_id))


@router.post("/actions/{action_id}/draft")
async def draft_decision(action_id: ActionId, form: FormDep, req: RequestDep) -> Response:
    async def work(client: Client) -> None:
        action = await client.action(action_id)
        if form["shown"] != action.status.digest:
            detail = "it is not the action that this page showed"
            raise refuse(Code.STALE_DIGEST, detail, "Load the page again.")
        require_may_vote(action.status, req.me, now())
        await _decide(action, form)

    batch, then = await draft_command(req, work), f"{req.base}/actions/{action_id}"
    return JSONResponse(signing_request(batch.request.commands[0], req.key, then))


def _action(db: Connection, reader: Reader, action_id: str) -> dict[str, Any]:
    action = read.actions.action(db, reader, action_id)
    link = none_if_gone(partial(read.chains.chain, or_guarded=False), db, reader, action.link)
    decides = may_decide(reader.identity, action, now())
    return {
        "action": action,
        "handoff": none_if_gone(read.handoffs.status, db, reader, action.link),
        "shown": action.digest,
        "decides": decides,
        "may_approve": decides and has_a_vote_left(reader.identity, action),
        "attachments": none_if_gone(read.actions.action_attachments, db, reader, action_id),
        "budget": read.chains.balances_of(db, reader, [action.link])[action.link] if link else {},
        "cursor": last_cursor(db, reader.tenant),
    }


async def _decide(action: Action, form: Form) -> None:
    if form["verb"] == "approve_action":
        await action.approve()
    else:
        with errors_at("reason"):
            await action.deny(read_reason(form))
