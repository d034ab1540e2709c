"""The builder: a packet written in a form, judged while it is typed, and signed in the browser."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from ...client._transport.signer import fresh_key
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.model import HandoffId
from ...ledger import read
from ..drafting import to_sign
from ..forms import Form, Mistake, TheForm
from ..pages.transitions import as_shown
from ..rendering import hidden_in, render
from ..request_context import TheVisit, Visit
from . import form as fields
from .authority import MOST_RULES, OPERATORS, rules_in
from .preview import NOBODY_YET, Choices, choices_for, judged, plan_of

router = APIRouter(prefix="/build")


@router.get("")
async def show_builder(
    request: Request, visit: TheVisit, revise: HandoffId | None = None
) -> Response:
    form = Form(revise=revise or "", key=fresh_key())
    choices = await visit.read(choices_for, form)
    if status := choices.revised:
        context = (await visit.read(read.handoffs.attachments, status.id)).context
        typed = fields.fields_of(status.packet, context and context.content)
        form |= typed | {"shown": as_shown(status)}
    elif first := next(iter(choices.parents.values()), None):
        form |= fields.modest_start(first.authority) | {"parent": first.id}
        if not visit.sandbox and first.holder != visit.me.name:  # its agent may not be watching
            form["verifier"] = visit.me.name
    return render(request, "builder.html", **_fields(form, choices), **await _preview(visit, form))


@router.post("/form")
async def redraw_form(request: Request, form: TheForm, visit: TheVisit) -> Response:
    """With a row more or less, or with another template's parameters."""
    choices = await visit.read(choices_for, form)
    if rows := form["add"]:
        last = max((int(it.rpartition(".")[2]) for it in form.rows(rows)), default=-1)
        form[f"{rows}.{last + 1}.name"] = ""
    if row := form["remove"]:
        form = Form({name: it for name, it in form.items() if not name.startswith(f"{row}.")})
    return render(request, "parts/builder_fields.html", **_fields(form, choices))


@router.post("/preview")
async def preview(request: Request, form: TheForm, visit: TheVisit) -> Response:
    return render(request, "parts/builder_preview.html", **await _preview(visit, form))


@router.post("/draft")
async def draft_packet(form: TheForm, visit: TheVisit) -> Response:
    form.required("goal", "Say what the receiver is to do.")
    form.required("receiver", "Choose who gets the work.")
    plan = await plan_of(visit, form)
    current = await visit.read(judged, plan)
    if objection := current["objection"]:
        raise Refused(objection)
    if form["previewed"] != current["previewed"]:
        raise refuse(
            Code.NOT_ALLOWED,
            "the preview did not show what would be signed",
            "The form, the grant or the policy has changed. Read the new preview, then sign.",
        )
    then = f"{visit.base}/handoffs/{plan.batch.first.subject}/request"
    return JSONResponse(to_sign(plan.batch.request.commands[0], visit.key, then))


def _fields(form: Form, choices: Choices) -> dict[str, Any]:
    template = choices.templates.get(form["template"])
    offered = {"choices": choices, "operators": OPERATORS, "most_rules": MOST_RULES}
    return {"form": form, "rules": rules_in(form), "chosen": template, **offered}


async def _preview(visit: Visit, form: Form) -> dict[str, Any]:
    try:
        plan = await plan_of(visit, form)
    except Mistake as mistake:
        return {"mistake": mistake}
    except Refused as no:
        return {"mistake": Mistake("", f"{no.refusal.detail}.")}
    hidden = {name: "".join(found) for name, text in form.items() if (found := hidden_in(text))}
    receiver = plan.packet.receiver.replace(NOBODY_YET, "")
    shown = {"mistake": None, "plan": plan, "hidden": hidden, "receiver": receiver}
    return shown | await visit.read(judged, plan)
