"""What the buttons on a handoff's pages ask for. It drafts a command, and changes nothing."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from ...client import Client, Handoff
from ...client._transport.signer import now
from ...core.authoring.extension import new_deadline
from ...core.authority.refusals import Code, refuse
from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput
from ...core.base.model import HandoffId
from ...core.base.text import quoted
from ...core.base.times import when
from ...core.protocol.commands import Reject, Revise
from ...core.protocol.packet import Packet
from ...core.rules.handoffs import require_part, require_state
from ...core.state.lifecycle import MOVES
from ...core.views.replies import Status
from ...ledger import read
from ..drafting import drafted, to_sign
from ..forms import Form, Mistake, TheForm, blaming
from ..request_context import TheVisit

router = APIRouter()

_WITH_A_REASON = {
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
_STOPS = ("cancel", "revoke")  # which never lose a race


def as_shown(status: Status) -> str:
    """All that a command on it names. A form sends it back, so that a stale page signs nothing."""
    return " ".join([status.digest, str(status.version), status.policy, *status.group])


def require_as_shown(status: Status, form: Form) -> None:
    if form["shown"] != as_shown(status):
        same_packet = form["shown"].startswith(status.digest)
        raise refuse(
            Code.STALE_VERSION if same_packet else Code.STALE_DIGEST,
            f"the {'handoff' if same_packet else 'packet'} has changed since this page was drawn;"
            f" {status.last}",
            "Load the page again, and decide on what it says now.",
        )


@router.post("/handoffs/{handoff_id}/draft")
async def draft_move(handoff_id: HandoffId, form: TheForm, visit: TheVisit) -> Response:
    verb, chain = form["verb"], await visit.read(read.chains.chain, handoff_id)

    async def work(client: Client) -> None:
        handoff = await client.get(handoff_id)
        if verb not in _STOPS:
            require_as_shown(handoff.status, form)
        if verb in MOVES.keys() - {"create"}:
            require_part(handoff.status, verb, visit.me, chain[:-1])
            require_state(handoff.status, verb, now())
        await _move(handoff, verb, form)

    batch = await drafted(visit, work)
    if isinstance(command := batch.first, Reject) and verb != "reject":
        raise refuse(Code.NOT_ALLOWED, f"it cannot be accepted: {command.reason}", "Reject it.")
    if isinstance(command, Revise) and form.optional("extend"):
        due = (await visit.read(read.handoffs.status, handoff_id)).packet.due
        if command.packet.due == due:
            raise Mistake("extend", "Its parent or its template allows no later deadline.")
    then = f"{visit.base}/handoffs/{handoff_id}" + "/request" * (verb == "resolve")
    return JSONResponse(to_sign(batch.request.commands[0], visit.key, then))


async def _move(handoff: Handoff, verb: str, form: Form) -> None:
    if verb in _PLAIN:
        await _PLAIN[verb](handoff)
    elif verb in _WITH_A_REASON:
        with blaming("reason"):
            await _WITH_A_REASON[verb](handoff, reason_in(form))
    elif verb == "complete":
        form.required("output", "Say what came of the work.")
        criteria = enumerate(handoff.packet.criteria)
        answers = {it: said for n, it in criteria if (said := form.optional(f"answer.{n}"))}
        evidence = form.content("evidence") or []
        items = evidence if isinstance(evidence, list) else [evidence]
        with blaming("output"):
            await handoff.complete(
                _output_in(form, handoff.packet), evidence=items, answers=answers
            )
    elif verb == "resolve":
        with blaming("extend"):
            until = when(extend) if (extend := form.optional("extend")) else None
            if until:  # so that a time before the deadline is blamed on this field
                new_deadline(handoff.packet, until, now())
        with blaming("to"):
            await handoff.resolve(to=form.optional("to"), extend=until)
    else:
        raise Mistake("verb", f"{quoted(verb)} is nothing that a page does.")


def _output_in(form: Form, packet: Packet) -> object:
    """Where the schema does not take text, `42` and `true` are JSON too."""
    wanted = json.loads(packet.output_schema or "{}").get("type", "string")
    if "string" not in str(wanted):
        with suppress(InvalidInput):
            return parse_json(form["output"])
    return form.content("output")


def reason_in(form: Form) -> str:
    return form.required("reason", "Give a reason. It is signed, and stays on record.")
