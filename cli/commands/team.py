"""The `team` command."""

import io
import shlex
from pathlib import Path
from typing import Annotated

from ruamel.yaml import YAML
from typer import Argument, Option

from ...client import Client
from ...client._local.files import display_path, write_file
from ...client._local.home import Home
from ...client._transport.signer import now
from ...client.client import session_of
from ...client.lookups import load_template
from ...core.authority import Facet, compare
from ...core.authority.refusals import Code, refuse
from ...core.base.errors import InvalidInput
from ...core.base.model import group_in
from ...core.base.text import listed, visible
from ...core.identity.members import Kind, Member, Role
from ...core.views.replies import GrantStatus
from ...integrations.teams.config.drafting import Authorities, GrantDraft, draft_grant, shortfalls
from ...integrations.teams.config.file import TeamFile
from ..options import As, Json
from ..render.descriptions import authority_rows
from ..render.output import columns, confirm, note, show
from ..runner import run_as
from .identities import enrol_here


def team(
    file: Annotated[Path, Argument(metavar="FILE", help="The team file.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Write the draft to a new file; give no grant."),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Admins only. Shows the new agents and the first agent's grant, and asks before it acts.

    It is safe to run again: an agent that holds a grant gets no second one.
    """
    routes = TeamFile.read(file)
    first, say = routes.first, note if as_json else print
    if out and out.exists():
        raise InvalidInput(f"{display_path(out)} exists, and may hold your edits. Name a new file.")

    async def set_up(admin: Client) -> tuple[list[str], GrantDraft, GrantStatus | None, bool]:
        members = {each.name: each for each in await admin.identities()}
        if Role.ADMIN not in members[admin.name].roles:
            detail = f"only an admin can set up a team, and {admin.name} is not one"
            raise refuse(Code.NOT_ALLOWED, detail, "Sign as an admin, with --as NAME.")
        wanted = await _authorities(admin, routes)
        draft, (new, warnings) = draft_grant(routes, wanted, now()), _agents(routes, members)
        held = await admin.grants(first) if first in members and not out else []
        grant = _covering(held, wanted, draft, warnings) if held else None
        lines = [f"Agents to enrol: {', '.join(new) or 'none'}"]
        if not held:
            rows = columns(authority_rows(draft.authority.at(now())), indent="  ")
            lines += [f"Grant for {first}:", *rows, *map(visible, draft.notes)]
        say("\n".join([*lines, *warnings]))
        is_granting = not (held or out)
        if (new or is_granting) and not yes:
            confirm("Go ahead with exactly this?" if is_granting else "Enrol these agents?")
        if out:
            write_file(out, _as_file(first, draft), replace=False)
        for agent in new:
            await enrol_here(admin, agent, agent=True)
        if is_granting:
            grant = await admin.grant(first, draft.authority)
        return new, draft, grant, is_granting

    new, draft, grant, is_granted = run_as(name, set_up)
    keys = display_path(Home().key_file(first).parent)
    lines = [f"Enrolled {listed(new, 'and')}. The keys are in {keys}."] if new else []
    if grant is None:
        give = f"handoff grant {first} {shlex.quote(display_path(out or ''))}"
        lines.append(f"Wrote the draft, and gave no grant. Edit it, then run: {give}")
    elif is_granted:
        lines.append(f"Granted {grant.id} to {first}. Its principal is {grant.principal}.")
    else:
        lines.append(f"{first} already holds {grant.id}, which covers its routes.")
    result = {"enrolled": new, "grant": grant and grant.plain(), "granted": is_granted}
    show(as_json, result | {"file": out and str(out), "notes": draft.notes}, *lines)


async def _authorities(client: Client, file: TeamFile) -> Authorities:
    connection, wanted = session_of(client).connection, {}
    for route in file.handoffs:
        template = await load_template(connection, route.template) if route.template else None
        wanted[route.sender, route.receiver] = route.wanted(template)
    return wanted


def _agents(file: TeamFile, members: dict[str, Member]) -> tuple[list[str], list[str]]:
    """Return the agents to enrol, and a warning for each name that is not ready to work."""
    remote = {route.receiver for route in file.handoffs if route.remote} - {file.first}
    new, warnings = [], []
    for name in sorted(it for it in file.names if not group_in(it)):
        if (member := members.get(name)) and member.revoked:
            raise InvalidInput(f"{name} has been revoked, which is final. Use another name.")
        if name in remote:
            warnings += [f"{name} is remote, and needs `handoff invite {name}`."] * (member is None)
        elif member is None:
            new.append(name)
        elif member.kind is not Kind.AGENT:
            raise InvalidInput(f"{name} is a person. Rename the agent, or mark its route remote.")
        elif name not in Home().names():
            warnings.append(f"{name} is enrolled already, with a key that is not on this machine.")
    return new, warnings


def _covering(
    held: list[GrantStatus], wanted: Authorities, draft: GrantDraft, warnings: list[str]
) -> GrantStatus:
    """Return the grant that covers the routes, or refuse and say how to get one."""
    lacks = {each.id: tuple(shortfalls(each, wanted, now())) for each in held}
    grant = min(held, key=lambda each: len(lacks[each.id]))
    holder, authority = grant.terms.holder, grant.terms.authority
    replace = (
        f"To replace it, run `handoff revoke {grant.id} -m replaced`, which ends its open handoffs,"
        " and then this command again."
    )
    if violations := lacks[grant.id]:
        is_budget = all(each.facet is Facet.BUDGET for each in violations)
        advice = f"`handoff top-up` adds to its budget. {replace}" if is_budget else replace
        detail = f"{holder} holds {grant.id}, which does not cover the file's routes"
        raise refuse(Code.EXCEEDS_AUTHORITY, detail, advice, violations=violations)
    # The routes fit, so any other rule is for its own tools. A person may have taken that out.
    rules = authority.replace(allow=draft.authority.allow, deny=draft.authority.deny, depth=0)
    if lacking := compare(authority, rules, "its grant", f"with the file's tools, {holder}"):
        warnings += [*(f"Not covered: {each.message}." for each in lacking), replace]
    if len(held) > 1:
        warnings.append(f'{holder} holds several grants, so the app needs under="{grant.id}".')
    return grant


def _as_file(holder: str, draft: GrantDraft) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.default_flow_style, yaml.allow_unicode, yaml.width = None, False, 10_000
    authority = draft.authority.at(moment := now())
    yaml.dump(authority.plain() | {"expires": f"{(authority.expires - moment).days}d"}, text)
    comments = [f"A draft of the grant for {holder}.", *draft.notes]
    return "".join(f"# {visible(each)}\n" for each in comments) + text.getvalue()
