"""Preview a command, and then draft exactly that command for the browser to sign.

A preview carries its command in a hidden field, with its idempotency key. So nothing that is typed
later can be signed unseen, and pressing Sign twice applies it once.
"""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import JsonValue
from sqlalchemy import Connection

from ...client import commands as drafts
from ...client._transport.signer import CommandDraft, now
from ...core.authority.refusals import Code, Refused, refuse
from ...core.base.encoding import parse_json
from ...core.base.errors import InvalidInput
from ...core.base.model import Frozen, Name
from ...core.crypto.attachments import Attachment
from ...core.protocol import commands
from ...core.protocol.batch import Batch
from ...core.protocol.events import EventPayload
from ...core.rules.decision_context import GrantContext, RegistryContext
from ...core.rules.grants import decide_grant_command
from ...core.rules.keys import decide_key_command
from ...core.rules.registry import decide_registry_command, require_admin
from ...ledger.lookups import SqlRecords
from ...ledger.read import Reader
from ..drafting import prepare, signing_request, unsigned_batch
from ..forms import FormDep, errors_at
from ..pages.transitions import read_reason
from ..rendering import render
from ..request_context import RequestContext, RequestDep

router = APIRouter(prefix="/admin")

_PREVIEWED = ("amend", "grant", "renew", "top_up", "set_policy", "set_template", "set_destination")


class _Previewed(Frozen):
    command: dict[str, JsonValue]
    attachments: tuple[Attachment, ...] = ()
    new_destination: Name | None = None
    """A destination has no version that its command could name, so drafting checks this."""


@router.post("/draft")
async def draft_previewed(form: FormDep, req: RequestDep) -> Response:
    if form["verb"] not in _PREVIEWED or not form["previewed"]:
        raise InvalidInput("preview the change first")
    previewed = _Previewed.of(parse_json(form["previewed"]))
    if name := previewed.new_destination:
        await req.read(_require_no_destination, name)
    draft = CommandDraft(form["verb"], previewed.attachments)
    draft.fields = previewed.command | {"verb": form["verb"]}
    return await for_signing(req, draft)


@router.post("/revoke")
async def draft_revocation(form: FormDep, req: RequestDep) -> Response:
    what, reason, key = form["what"], read_reason(form), form.optional("public_key")
    with errors_at("reason"):
        revoke = drafts.revoke_key(what, key, reason) if key else drafts.revoke(what, reason)
        await req.read(dry_run, revoke)
        return await for_signing(req, revoke)


async def for_signing(req: RequestContext, draft: CommandDraft) -> Response:
    batch = await req.read(prepare, draft)
    return signing_request(batch.request.commands[0], req.key, _page_after(batch.first))


async def show_preview(
    request: Request, req: RequestContext, template: str, draft: CommandDraft, **values: Any
) -> Response:
    """Render a preview with its Sign button, unless the rules would refuse the command."""
    batch, payload = await req.read(dry_run, draft)
    header = commands.Signed.model_fields  # the draft gets a new one
    command = {name: value for name, value in batch.first.plain().items() if name not in header}
    carried = _Previewed(command=command, attachments=draft.attachments)
    previewed = carried.replace(new_destination=values.get("new_destination")).text()
    values |= {"verb": batch.first.verb, "previewed": previewed, "payload": payload}
    return render(request, f"admin/previews/{template}.html", **values)


def dry_run(db: Connection, reader: Reader, draft: CommandDraft) -> tuple[Batch, EventPayload]:
    """Run the command's rule with no signature, and return what it would record. Not binding."""
    me, stored, moment = reader.identity, SqlRecords(db, reader.tenant), now()
    batch = unsigned_batch(reader, draft)
    match command := batch.first:
        case commands.IssueGrant() | commands.GrantCommand():
            grants = GrantContext(stored, moment, batch)
            return batch, decide_grant_command(command, me, grants, moment)
        case commands.RevokeKey():
            registry = RegistryContext(stored, moment, batch)
            return batch, decide_key_command(command, me, registry, moment)[0]
        case commands.HandoffCommand():
            raise InvalidInput("a handoff is revoked on its own page")
    return batch, decide_registry_command(command, me, RegistryContext(stored, moment, batch))


def may(db: Connection, reader: Reader, draft: CommandDraft) -> bool:
    """Return whether the reader may send such a command, though perhaps with other values."""
    try:
        dry_run(db, reader, draft)
    except Refused as error:
        return error.code in (Code.EXCEEDS_AUTHORITY, Code.EXCEEDS_BUDGET)
    return True


def _require_no_destination(db: Connection, reader: Reader, name: str) -> None:
    require_admin(reader.identity, "set a destination")
    if SqlRecords(db, reader.tenant).has_destination(name):
        detail = f"the destination {name} has been set since the preview"
        raise refuse(Code.ALREADY_EXISTS, detail, "Preview yours again, to replace that one.")


def _page_after(command: commands.Command) -> str:
    match command:
        case commands.IssueGrant() | commands.GrantCommand():
            return f"/admin/grants/{command.subject}"
        case commands.IdentityCommand(identity=name):
            return f"/admin/people/{name}"
        case commands.SetPolicy():
            return "/admin/policy"
        case commands.SetTemplate(template=template):
            return f"/admin/templates/{template.name}"
        case commands.SetDestination() | commands.RemoveDestination():
            return "/admin/destinations"
    return "/admin"
