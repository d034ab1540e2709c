"""The admin page: list the tenant's identities, grants and settings; invite and revoke."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...client import commands
from ...client._transport.signer import CommandDraft, now
from ...core.authoring.yaml_text import as_yaml
from ...core.authority.display import facets
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.base.times import instant
from ...core.identity.join_codes import JoinCode
from ...core.identity.members import Role
from ...core.rules.registry import require_admin
from ...core.state.invitations import InvitationUse, nothing_to_withdraw
from ...ledger import lookups, read
from ...ledger.auth import invitations
from ...ledger.lookups import SqlRecords
from ...ledger.read import Paging, Reader
from ..auth.new_keys import NewKey
from ..builder.values import names
from ..drafting import prepare, signing_request
from ..forms import FormDep, errors_at
from ..rendering import render
from ..request_context import RequestDep
from .transitions import read_reason

router = APIRouter(prefix="/admin")

_MAX_ITEMS = 200  # of each list


@router.get("")
async def show_admin(
    request: Request, req: RequestDep, q: str = "", used: str = "", drawn: str = ""
) -> Response:
    shown = await req.read(_overview, q[:100].strip().lower())
    last = await req.read(_used_since, valid_name(used), drawn) if used else None
    return render(request, "admin.html", **shown, used=last)


@router.post("/revoke")
async def draft_revocation(form: FormDep, req: RequestDep) -> Response:
    what, reason, key = form["what"], read_reason(form), form.optional("public_key")
    with errors_at("reason"):
        revoke = commands.revoke_key(what, key, reason) if key else commands.revoke(what, reason)
        batch = await req.read(prepare, revoke)
    return signing_request(batch.request.commands[0], req.key, "/admin")


@router.post("/uninvite")
async def draft_withdrawal(form: FormDep, req: RequestDep) -> Response:
    name = valid_name(form["name"])
    # The user may have opened another link since. Withdrawing that would hide the first one's use.
    if req.me.is_admin and (used := await req.read(_used_since, name, form["drawn"])):
        raise nothing_to_withdraw(name, used)
    batch = await req.read(prepare, CommandDraft("uninvite", name=name))
    return signing_request(batch.request.commands[0], req.key, "/admin")


@router.post("/invite")
async def draft_invitation(form: FormDep, req: RequestDep) -> Response:
    """Draft an invitation. The browser has created its key, and never sends us the secret."""
    require_admin(req.me, "invite another")
    with errors_at("name"):
        name = valid_name(form.required("name", "Give a name, such as omar."))
    with errors_at("expires"):
        life = commands.invitation_life(form.optional("expires") or "24h")
    with errors_at("groups"):
        groups = [valid_name(each) for each in names(form["groups"])]
    roles = [role for role in Role if form[f"role.{role}"]]
    wanted = {"kind": form["kind"], "roles": roles, "groups": groups}
    key = NewKey(ed25519=form["ed25519"]).plain_key()
    known = await req.read(lambda db, reader: lookups.identity(db, reader.tenant, name))
    with errors_at("name"):
        if known and form["existing"] == "add":
            invite = CommandDraft("invite", identity=name, public_key=key)
        elif known and form["existing"] != "replace":
            raise InvalidInput(f"{name} is enrolled already. Use the buttons beside their name.")
        else:
            invite = commands.invite(name, known, wanted, key, life)
        batch = await req.read(prepare, invite)
    return signing_request(batch.request.commands[0], req.key)


def _used_since(db: Connection, reader: Reader, name: str, drawn: str) -> InvitationUse | None:
    """Return the last use of an invitation for `name`, if the page was rendered before it."""
    last = SqlRecords(db, reader.tenant).last_invitation_use(name)
    return last if last and drawn and last.at >= instant(drawn) else None


def _overview(db: Connection, reader: Reader, words: str) -> dict[str, Any]:
    require_admin(reader.identity, "see this page")
    stored, trust = SqlRecords(db, reader.tenant), lookups.trust(db, reader.tenant)
    assert trust, "its reader is enrolled"
    everyone = sorted(stored.roster().values(), key=lambda it: (it.revoked, it.name))
    groups = defaultdict(list)
    for member in everyone:
        for group in () if member.revoked else member.groups:
            groups[group].append(member.name)
    members = [it for it in everyone if words in " ".join((it.name, *it.groups, *it.roles))]
    holder = words if any(it.name == words for it in members) else None
    grants = read.chains.list_grants(db, reader, Paging(_MAX_ITEMS, None), now(), holder=holder)
    templates = read.registry.list_templates(db, reader, Paging(_MAX_ITEMS, None)).items
    policy = read.registry.policy(db, reader)
    return {
        "words": words,
        "members": members[:_MAX_ITEMS],
        "more_members": len(members) > _MAX_ITEMS,
        "invitations": invitations.list_open(db, reader.tenant),
        "groups": dict(sorted(groups.items())),
        "grants": [(it, facets(it.terms.authority)) for it in grants.items],
        "more_grants": grants.next is not None,
        "policy": policy,
        "policy_text": "\n".join(as_yaml(policy.plain())),
        "templates": {it.name: "\n".join(as_yaml(it.plain())) for it in reversed(templates)},
        "destinations": read.registry.list_destinations(db, reader).items,
        "roles": list(Role),
        "pin": JoinCode.new(trust, None).pin.hex(),
        "now": now(),
    }
