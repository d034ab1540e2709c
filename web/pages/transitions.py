"""Draft the command for a button on a handoff's pages. Nothing here changes state."""

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...api import Service
from ...api.queries import BundleQuery
from ...api.routes.chains import sealed_bundle
from ...client import commands
from ...client._transport.records import context_of, verified_as_shown
from ...client._transport.signer import now
from ...client.acceptance import objections
from ...client.documents import Expectations
from ...core.authoring.drafts import new_deadline
from ...core.authority.refusals import Code, refuse
from ...core.authority.templates import Template
from ...core.base.errors import NotVerified
from ...core.base.model import HandoffId
from ...core.base.text import quoted
from ...core.base.times import when_ahead
from ...core.evidence.bundle_check import Verified, check_partial
from ...core.protocol.batch import Batch
from ...core.protocol.commands import Revise
from ...core.rules.handoffs import require_handoff_role, require_state
from ...core.state.lifecycle import TRANSITIONS
from ...core.views.replies import Status
from ...ledger import read
from ...ledger.read import Paging, Reader
from ..drafting import prepare, signing_request
from ..forms import FieldError, Form, FormDep, errors_at
from ..request_context import RequestDep
from . import results

router = APIRouter()

_STOPS = ("cancel", "revoke")  # these apply even from a stale page


def as_shown(status: Status) -> str:
    """Return the state that a command names. Forms send it back, so a stale page signs nothing."""
    return " ".join([status.digest, str(status.version), status.policy, *status.group])


def require_as_shown(status: Status, form: Form) -> None:
    if form["shown"] != as_shown(status):
        same_packet = form["shown"].startswith(status.digest)
        raise refuse(
            Code.STALE_VERSION if same_packet else Code.STALE_DIGEST,
            f"the {'handoff' if same_packet else 'packet'} has changed since this page was loaded;"
            f" {status.last}",
            "Load the page again, and decide on what it says now.",
        )


@router.post("/handoffs/{handoff_id}/draft")
async def draft_transition(
    request: Request, handoff_id: HandoffId, form: FormDep, req: RequestDep
) -> Response:
    batch = await req.read(_draft, req.site.service, handoff_id, form)
    if form["verb"] == "complete":
        status = await req.read(read.handoffs.status, handoff_id)
        witness = await req.read(results.load_witness, status.packet)
        await results.require_acceptable(form, status, witness, request.app.state.schemas)
    then = f"{req.base}/handoffs/{handoff_id}" + "/request" * (form["verb"] == "resolve")
    return signing_request(batch.request.commands[0], req.key, then)


def load_template(db: Connection, reader: Reader, name: str, version: int | None) -> Template:
    """Load a template that is known to exist, because a packet or `Choices` names it."""
    found = read.registry.list_templates(db, reader, Paging(1, None), name=name, version=version)
    return found.items[0]


def _draft(db: Connection, reader: Reader, service: Service, handoff_id: str, form: Form) -> Batch:
    verb, chain = form["verb"], read.chains.chain(db, reader, handoff_id)
    status = read.handoffs.status(db, reader, handoff_id)
    if verb not in _STOPS:
        require_as_shown(status, form)
    if verb in TRANSITIONS.keys() - {"create"}:
        require_handoff_role(status, verb, reader.identity, chain[:-1])
        require_state(status, verb, now())

    match verb:
        case "approve":
            return prepare(db, reader, commands.approve(status))
        case "verify":
            return prepare(db, reader, commands.verify(status))
        case "offer" | "claim" | "start" | "resume":
            return prepare(db, reader, commands.step(status, verb))
        case "accept":
            if reason := _objection(db, reader, service, status):
                raise refuse(Code.NOT_ALLOWED, f"it cannot be accepted: {reason}", "Reject it.")
            return prepare(db, reader, commands.step(status, verb))
        case "complete":
            it = results.read_result(form, status.packet)
            with errors_at("output"):
                return prepare(
                    db, reader, commands.complete(status, it.output, it.evidence, it.notes)
                )
        case "resolve":
            return _resolve(db, reader, service, status, form)
        case "cancel" | "revoke":
            with errors_at("reason"):
                return prepare(db, reader, commands.stop(status.id, verb, read_reason(form)))
        case "deny" | "request_changes" | "reject" | "fail" | "escalate" | "rework":
            with errors_at("reason"):
                return prepare(db, reader, commands.step(status, verb, reason=read_reason(form)))
    raise FieldError("verb", f"{quoted(verb)} is not a command that the web UI can send.")


def _verified(db: Connection, reader: Reader, service: Service, status: Status) -> Verified:
    bundle = sealed_bundle(db, reader, service, status.id, BundleQuery())
    return verified_as_shown(check_partial(bundle, read.registry.trust(db, reader), {})[0], status)


def _objection(db: Connection, reader: Reader, service: Service, status: Status) -> str | None:
    """Run a receiver's checks, and return the first reason to reject the handoff."""
    try:
        _verified(db, reader, service, status)
        context = context_of(read.handoffs.attachments(db, reader, status.id), status)
    except NotVerified as error:
        return f"its record does not verify: {error}"
    found = objections(status.packet, context.content if context else None, Expectations(), now())
    return next((reason for _, reason in found), None)


def _resolve(db: Connection, reader: Reader, service: Service, status: Status, form: Form) -> Batch:
    packet, use = status.packet, status.packet.template
    with errors_at("extend"):
        until = when_ahead(extend) if (extend := form.optional("extend")) else None
        if until:  # so that a time before the deadline is reported at this field
            new_deadline(packet, until, now())
    parent = _verified(db, reader, service, status).chain[-2]
    template = load_template(db, reader, use.name, use.version) if use else None
    context = read.handoffs.attachments(db, reader, status.id).context
    with errors_at("to"):
        resolve = commands.resolve(status, parent, template, context, form.optional("to"), until)
        batch = prepare(db, reader, resolve)
    if extend and isinstance(batch.first, Revise) and batch.first.packet.due == packet.due:
        raise FieldError("extend", "Its parent or its template allows no later deadline.")
    return batch


def read_reason(form: Form) -> str:
    return form.required("reason", "Give a reason. It is signed, and stays on record.")
