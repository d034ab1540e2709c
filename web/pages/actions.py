"""The page of one action, where a person approves or denies it."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...client import commands
from ...client._transport.signer import now
from ...core.authority.refusals import Code, refuse
from ...core.base.model import ActionId
from ...core.rules.actions import require_may_vote
from ...core.views.inbox import has_a_vote_left, may_decide
from ...ledger import read
from ...ledger.read import Reader
from ...ledger.write.appending import last_cursor
from ..drafting import prepare, signing_request
from ..forms import FormDep, errors_at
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
    action = await req.read(read.actions.action, action_id)
    if form["shown"] != action.digest:
        detail = "it is not the action that this page showed"
        raise refuse(Code.STALE_DIGEST, detail, "Load the page again.")
    require_may_vote(action, req.me, now())
    if form["verb"] == "approve_action":
        batch = await req.read(prepare, commands.approve_action(action))
    else:
        with errors_at("reason"):
            deny = commands.action_step(action, "deny_action", reason=read_reason(form))
            batch = await req.read(prepare, deny)
    return signing_request(batch.request.commands[0], req.key, f"{req.base}/actions/{action_id}")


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
