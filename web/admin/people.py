"""People and agents, their roles and keys, and groups."""

from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from ...client import commands
from ...client._transport.signer import CommandDraft, now
from ...core.authority.refusals import Code, refuse
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.identity.members import Kind, Member, Role, require_roles_allowed
from ...core.protocol.events import Amended
from ...core.rules.registry import require_admin
from ...core.views.membership import ROLES, Group, breaks_policy, groups_of
from ...ledger import destinations, lookups, read
from ...ledger.auth import invitations
from ...ledger.lookups import SqlRecords
from ...ledger.read import Paging, Reader
from ...ledger.read.keys import list_keys
from ..builder.values import names
from ..forms import FormDep, errors_at
from ..request_context import RequestDep
from .invitations import digest_of_open, pin_of
from .lists import ListDep, live_page
from .signing import dry_run, may, show_preview

router = APIRouter(prefix="/admin")


@router.get("")
async def show_people(request: Request, req: RequestDep, query: ListDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        roster = SqlRecords(db, reader.tenant).roster().values()
        everyone = sorted(roster, key=lambda it: (it.revoked, it.name))
        invited = invitations.list_open(db, reader.tenant)
        return {
            "query": query,
            "members": query.slice(everyone, _words_of),
            "invited": query.slice(invited, lambda it: (it.name, it.by, it.effect), query.invited),
            "invited_digest": digest_of_open(db, reader),
            "roles": ROLES,
            "pin": pin_of(db, reader),
            "now": now(),
        }

    return await live_page(request, req, "people", load)


@router.get("/people/{name}")
async def show_person(request: Request, req: RequestDep, name: str, query: ListDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        member = _member(db, reader, name)
        (found,) = list_keys(db, reader, Paging(1, None), name).items
        keys = sorted(found.keys, key=lambda key: key.state != "live")
        shown = query.slice(keys, lambda key: (key.id, key.kind, key.state, key.device or ""))
        revocations = {key.id: commands.revoke_key(name, key.id, "-") for key in shown.items}
        return {
            "query": query,
            "it": member,
            "keys": shown,
            "revocable": [key for key, draft in revocations.items() if may(db, reader, draft)],
            "roles": {role: ROLES[role] for role in _roles_for(member.kind)},
            "groups": _groups(db, reader),
            "broken": _broken(db, reader, member.replace(revoked=True)),
            "pin": pin_of(db, reader),
        }

    return await live_page(request, req, "person", load, for_anyone=name == req.me.name)


@router.post("/people/{name}/preview")
async def preview_amend(request: Request, req: RequestDep, name: str, form: FormDep) -> Response:
    """Change only what was ticked or unticked, so another admin's change is not undone."""
    require_admin(req.me, "change roles or groups")
    ticked = {field for field in form if field.startswith(("role.", "group."))}
    with errors_at("groups"):
        ticked |= {f"group.{valid_name(each)}" for each in names(form["groups"])}
    had, member = {*form["had"].split()}, await req.read(_member, name)
    has = {*(f"role.{it}" for it in member.roles), *(f"group.{it}" for it in member.groups)}
    changes: dict[str, Any] = {
        f"{verb}_{kind}s": [it.partition(".")[2] for it in sorted(some) if it.startswith(kind)]
        for verb, some in (("add", ticked - had - has), ("drop", (had - ticked) & has))
        for kind in ("role", "group")
    }
    if not any(changes.values()):
        raise InvalidInput(f"{name} has exactly these roles and groups already")
    draft = CommandDraft("amend", identity=name, **changes)

    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        after = dry_run(db, reader, draft)[1]
        assert isinstance(after, Amended)
        changed = member.replace(roles=after.roles, groups=after.groups)
        return {"groups": _groups(db, reader), "broken": _broken(db, reader, changed)}

    shown = await req.read(load) | changes
    return await show_preview(request, req, "amend", draft, it=member, roles=ROLES, **shown)


@router.get("/groups")
async def show_groups(request: Request, req: RequestDep, query: ListDep) -> Response:
    def load(db: Connection, reader: Reader) -> dict[str, Any]:
        groups = _groups(db, reader).values()
        found = query.slice(groups, lambda it: (it.name, *it.members, *it.provider_groups))
        return {"query": query, "groups": found}

    return await live_page(request, req, "groups", load)


def _member(db: Connection, reader: Reader, name: str) -> Member:
    if member := lookups.identity(db, reader.tenant, valid_name(name)):
        return member
    raise refuse(Code.NOT_FOUND, f"there is no identity {name}", "Search for it under People.")


def _groups(db: Connection, reader: Reader) -> dict[str, Group]:
    places = destinations.statuses(db, reader.tenant) if reader.identity.is_admin else []
    roster, policy = SqlRecords(db, reader.tenant).roster(), read.registry.policy(db, reader)
    return groups_of(roster.values(), policy, (each.destination for each in places))


def _broken(db: Connection, reader: Reader, changed: Member) -> str | None:
    roster, policy = SqlRecords(db, reader.tenant).roster(), read.registry.policy(db, reader)
    return breaks_policy(policy, roster, changed)


def _roles_for(kind: Kind) -> list[Role]:
    def is_allowed(role: Role) -> bool:
        try:
            require_roles_allowed(kind, [role])
        except InvalidInput:
            return False
        return True

    return list(filter(is_allowed, Role))


def _words_of(member: Member) -> tuple[str, ...]:
    return (member.name, member.kind, *member.roles, *member.groups, "revoked" * member.revoked)
