"""The builder: a packet written in a form, judged while it is typed, and signed in the browser."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import Connection

from ..client import Client
from ..client.signer import fresh_key, now
from ..core.authority import compare
from ..core.authority.sides import refused_below, side_by_side
from ..core.budgets import amounts_of, difference, require_room
from ..core.chains import Holding
from ..core.drafts import PacketDraft
from ..core.errors import InvalidInput
from ..core.gathering import holding_of
from ..core.model import HandoffId, group_in, valid_handoff_id, valid_label
from ..core.packet import Packet
from ..core.policy import judge
from ..core.refusals import Code, Refusal, Refused, refuse
from ..core.replies import Status
from ..core.templates import Template
from ..core.text import nearest
from ..ledger import reads
from ..ledger.lookups import Stored
from ..ledger.reads import Paging, Reader
from . import builder_form as fields
from .drafting import drafted, to_sign
from .forms import Form, Mistake, TheForm
from .handoffs import authority_of
from .moves import as_shown, require_as_shown
from .rendering import render
from .visit import TheVisit

router = APIRouter(prefix="/build")

_OFFERED = Paging(200, None)
_REVISED = ("goal", "reason", "mode", "verifier", "deadline", "criteria", "constraints")


@dataclass(frozen=True)
class _Choices:
    parents: dict[str, Holding]
    """The grants that the person holds or answers for. For a revision, its parent alone."""
    templates: dict[str, Template]
    names: list[str]
    revised: Status | None


@dataclass(frozen=True)
class _Plan:
    draft: PacketDraft
    packet: Packet
    parent: Holding
    refusal: Refusal | None


@router.get("")
async def show_builder(
    request: Request, visit: TheVisit, revise: HandoffId | None = None
) -> Response:
    def read(db: Connection, reader: Reader) -> dict[str, Any]:
        form = Form(revise=revise or "", key=fresh_key())
        choices = _choices(db, reader, form)
        if status := choices.revised:
            context = reads.handoffs.attachments(db, reader, status.id).context
            form |= fields.fields_of(status.packet, context and context.content)
            form["shown"] = as_shown(status)
        else:
            first = next(iter(choices.parents.values()), None)
            rule = first.authority.allow[:1] if first else ()
            start = first and first.authority.but(allow=rule, depth=0)
            form |= fields.authority_fields(start, "1h") if start else {}
            form |= {"money": form["allow.0.max_amount"], "parent": first.id if first else ""}
        return _form_values(form, choices) | _preview(db, reader, form)

    return render(request, "builder.html", **await visit.read(read))


@router.post("/form")
async def redraw_form(request: Request, form: TheForm, visit: TheVisit) -> Response:
    """With a rule more or less, or with another template's parameters."""
    choices, rules = await visit.read(_choices, form), fields.rules_in(form)
    if form["change"] == "add" and (n := max(rules, default=-1) + 1) < fields.MOST_RULES:
        form[f"allow.{n}.capabilities"] = ""
    form.pop(f"allow.{form['change']}.capabilities", None)
    return render(request, "parts/builder_fields.html", **_form_values(form, choices))


@router.post("/preview")
async def preview(request: Request, form: TheForm, visit: TheVisit) -> Response:
    return render(request, "parts/builder_preview.html", **await visit.read(_preview, form))


@router.post("/draft")
async def draft_packet(form: TheForm, visit: TheVisit) -> Response:
    form.required("goal", "Say what the receiver is to do.")
    form.required("receiver", "Choose who gets the work.")
    plan = await visit.read(_plan, form)
    if plan.refusal:
        raise Refused(plan.refusal)
    draft = plan.draft.fields()

    async def create(client: Client) -> None:
        own = {"to": draft.pop("receiver"), "sender": plan.parent.holder, "parent": plan.parent.id}
        await client.delegate(**(draft | own), key=valid_label(form["key"]))

    async def revise(client: Client) -> None:
        handoff = await client.get(form["revise"])
        require_as_shown(handoff.status, form)
        changes = {name: draft[name] for name in (*_REVISED, "template", "authority")}
        if draft["context"] != await handoff.context():
            changes["context"] = draft["context"]
        await handoff.revise(to=draft["receiver"], **changes)

    batch = await drafted(visit, revise if form["revise"] else create)
    then = f"{visit.base}/handoffs/{batch.first.subject}/request"
    return JSONResponse(to_sign(batch.request.commands[0], visit.key, then))


def _choices(db: Connection, reader: Reader, form: Form) -> _Choices:
    name, revised = reader.identity.name, None
    if form["revise"]:
        revised = reads.handoffs.status(db, reader, valid_handoff_id(form["revise"]))
        parents = [holding_of(Stored(db, reader.tenant), revised.packet.parent.id)]
    else:
        grants = reads.registry.list_grants(db, reader, _OFFERED, now(), theirs=True).items
        parents = [it.holding for it in sorted(grants, key=lambda it: it.terms.holder == name)]
    templates = reversed(reads.registry.list_templates(db, reader, _OFFERED).items)
    return _Choices(
        parents={each.id: each for each in parents if each and each.authority.depth},
        templates={each.name: each for each in templates},
        names=reads.registry.names(db, reader),
        revised=revised,
    )


def _form_values(form: Form, choices: _Choices) -> dict[str, Any]:
    template = choices.templates.get(form["template"])
    return {"form": form, "choices": choices, "rules": fields.rules_in(form), "chosen": template}


def _preview(db: Connection, reader: Reader, form: Form) -> dict[str, Any]:
    try:
        plan = _plan(db, reader, form)
    except Mistake as mistake:
        return {"mistake": mistake, "plan": None}
    stored, packet = Stored(db, reader.tenant), plan.packet
    root = authority_of(db, reader, stored.chain(plan.parent.id)[0].id)
    receiver = stored.members([packet.receiver]).get(packet.receiver)
    return {
        "mistake": None,
        "plan": plan,
        "sides": side_by_side(root, plan.parent.authority, packet.authority),
        "examples": refused_below(plan.parent.authority, packet.authority, now()),
        "ruling": judge(reads.registry.policy(db, reader), packet.matter(receiver)),
    }


def _plan(db: Connection, reader: Reader, form: Form) -> _Plan:
    """What is still blank has a stand-in, so that the authority can be judged before the rest."""
    choices = _choices(db, reader, form)
    if (parent := choices.parents.get(form["parent"])) is None:
        raise Mistake("parent", "Choose a sender whose grant is still live.")
    template = choices.templates.get(form["template"])
    blanks = {"goal": "The goal", "receiver": "the-receiver"}
    draft = fields.draft_in(form, template, **{k: v for k, v in blanks.items() if not form[k]})
    for part in ("receiver", "verifier"):
        if form.optional(part) and (name := getattr(draft, part)) not in choices.names:
            guess, what = nearest(name, choices.names), "group" if group_in(name) else "identity"
            raise Mistake(part, f"There is no {what} {name}." + f" Is it {guess}?" * bool(guess))
    try:
        packet = draft.at(now(), parent, "w", template).packet
    except InvalidInput as error:
        raise fields.field_named_in(error) from None
    if packet.due <= now():
        raise Mistake("deadline" if packet.deadline else "expires", "That lies in the past.")
    return _Plan(draft, packet, parent, _objection(db, reader, packet, parent, choices))


def _objection(
    db: Connection, reader: Reader, packet: Packet, parent: Holding, choices: _Choices
) -> Refusal | None:
    """So that nobody is asked to sign what would be refused."""
    if violations := compare(parent.authority, packet.authority, packet.sender, packet.receiver):
        detail = f"the handoff asks for more than {packet.sender} holds"
        return refuse(Code.EXCEEDS_AUTHORITY, detail, "Narrow it.", violations=violations).refusal
    held = amounts_of(choices.revised.packet.authority.budget) if choices.revised else {}
    more = difference(amounts_of(packet.authority.budget), held)
    try:
        require_room(parent, Stored(db, reader.tenant).balances(parent.id), more)
    except Refused as no:
        return no.refusal
    return None
