"""Draft the command for a button on a handoff's pages. Nothing here changes state."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from ...client import Client, Handoff
from ...client._transport.signer import now
from ...core.authoring.drafts import new_deadline
from ...core.authority.refusals import Code, refuse
from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput
from ...core.base.model import HandoffId
from ...core.base.text import quoted
from ...core.base.times import when
from ...core.protocol.commands import Reject, Revise
from ...core.protocol.packet import Packet
from ...core.rules.handoffs import require_handoff_role, require_state
from ...core.state.lifecycle import TRANSITIONS
from ...core.views.replies import Status
from ...ledger import read
from ..drafting import draft_command, signing_request
from ..forms import FieldError, Form, FormDep, errors_at
from ..request_context import RequestDep

router = APIRouter()

_WITH_REASON = {
    "deny": Handoff.deny,
    "request_changes": Handoff.request_changes,
    "reject": Handoff.reject,
    "fail": Handoff.fail,
    "escalate": Handoff.escalate,
    "rework": Handoff.rework,
    "revoke": Handoff.revoke,
    "cancel": Handoff.cancel,
}
_PLAIN: dict[str, Callable[[Handoff], Awaitable[None]]] = {
    "approve": Handoff.approve,
    "offer": Handoff.offer,
    "claim": Handoff.claim,
    "accept": Handoff.accept,
    "start": Handoff.start,
    "verify": Handoff.verify,
}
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
async def draft_transition(handoff_id: HandoffId, form: FormDep, req: RequestDep) -> Response:
    verb, chain = form["verb"], await req.read(read.chains.chain, handoff_id)

    async def work(client: Client) -> None:
        handoff = await client.get(handoff_id)
        if verb not in _STOPS:
            require_as_shown(handoff.status, form)
        if verb in TRANSITIONS.keys() - {"create"}:
            require_handoff_role(handoff.status, verb, req.me, chain[:-1])
            require_state(handoff.status, verb, now())
        await _run_verb(handoff, verb, form)

    batch = await draft_command(req, work)
    if isinstance(command := batch.first, Reject) and verb != "reject":
        raise refuse(Code.NOT_ALLOWED, f"it cannot be accepted: {command.reason}", "Reject it.")
    if isinstance(command, Revise) and form.optional("extend"):
        due = (await req.read(read.handoffs.status, handoff_id)).packet.due
        if command.packet.due == due:
            raise FieldError("extend", "Its parent or its template allows no later deadline.")
    then = f"{req.base}/handoffs/{handoff_id}" + "/request" * (verb == "resolve")
    return JSONResponse(signing_request(batch.request.commands[0], req.key, then))


async def _run_verb(handoff: Handoff, verb: str, form: Form) -> None:
    if verb in _PLAIN:
        await _PLAIN[verb](handoff)
    elif verb in _WITH_REASON:
        with errors_at("reason"):
            await _WITH_REASON[verb](handoff, read_reason(form))
    elif verb == "complete":
        form.required("output", "Say what came of the work.")
        criteria = enumerate(handoff.packet.criteria)
        answers = {it: said for n, it in criteria if (said := form.optional(f"answer.{n}"))}
        evidence = form.content("evidence") or []
        items = evidence if isinstance(evidence, list) else [evidence]
        with errors_at("output"):
            await handoff.complete(
                _read_output(form, handoff.packet), evidence=items, answers=answers
            )
    elif verb == "resolve":
        with errors_at("extend"):
            until = when(extend) if (extend := form.optional("extend")) else None
            if until:  # so that a time before the deadline is reported at this field
                new_deadline(handoff.packet, until, now())
        with errors_at("to"):
            await handoff.resolve(to=form.optional("to"), extend=until)
    else:
        raise FieldError("verb", f"{quoted(verb)} is not a command that the web UI can send.")


def _read_output(form: Form, packet: Packet) -> object:
    """Read the output. If the schema does not take text, `42` and `true` are JSON too."""
    wanted = json.loads(packet.output_schema or "{}").get("type", "string")
    if "string" not in str(wanted):
        with suppress(InvalidInput):
            return parse_json(form["output"])
    return form.content("output")


def read_reason(form: Form) -> str:
    return form.required("reason", "Give a reason. It is signed, and stays on record.")
