"""Offer an admin to enrol a packet's agents, and to give its sender a grant that covers it."""

from typer import Exit

from ...client._local.home import Home
from ...client._transport.signer import now
from ...core.authoring.drafts import PacketDraft
from ...core.authority import AuthorityDraft
from ...core.base.model import group_in
from ...core.base.text import listed
from ...core.identity.members import Kind
from ...integrations.teams.config.drafting import HANDOFFS, draft_grant, shortfalls
from ...integrations.teams.config.file import TeamFile
from ..commands.identities import enrol_here
from ..render.descriptions import authority_rows
from ..render.output import columns, note
from .terminal import Terminal


async def offer_set_up(terminal: Terminal, packet: PacketDraft) -> None:
    """Do nothing if all is in place, or if creating the handoff will say what is missing."""
    admin, sender, authority = terminal.client, packet.sender, packet.authority
    if not (terminal.is_attended and terminal.me.is_admin and sender):
        return
    if packet.parent or not isinstance(authority, AuthorityDraft) or group_in(packet.receiver):
        return
    members = {each.name: each for each in await admin.identities()}
    known = members.get(sender)
    if known and not (known.kind is Kind.AGENT and sender in Home().names()):
        return  # a grant would go to someone else, or to an agent on another machine
    if packet.receiver in members and packet.receiver not in (admin.name, *Home().names()):
        return
    new = [name for name in dict.fromkeys((sender, packet.receiver)) if name not in members]
    wanted = {(sender, packet.receiver): authority}
    held = await admin.grants(sender) if known else []
    is_covered = any(not any(shortfalls(each, wanted, now())) for each in held)
    if is_covered and not new:
        return

    route = {"sender": sender, "receiver": packet.receiver, "goal": packet.goal}
    draft = draft_grant(
        TeamFile.of({"handoffs": [route | {"authority": authority}]}), wanted, now()
    )
    if new:
        note(f"Agents to enrol, with keys on this machine: {listed(new, 'and')}")
    if not is_covered:
        rows = columns(authority_rows(draft.authority.at(now())), indent="  ")
        heading = f"{sender} holds no grant that covers this packet. Grant for {sender}:"
        room = f", with a budget for {HANDOFFS} such handoffs" * bool(draft.authority.budget)
        note(heading, *rows, f"It is a root grant in your name{room}.")
    if not await terminal.ask("Go ahead with exactly this?"):
        note("Nothing changed.")
        raise Exit(1)
    for agent in new:
        await enrol_here(admin, agent, agent=True)
    if not is_covered:
        await admin.grant(sender, draft.authority, root=True)
    note("")
