"""Commands to invite people and agents, and to join from another machine."""

import asyncio
import sys
from typing import Annotated

from typer import Argument, Exit, Option, confirm

from ...client import Client, Unreachable
from ...client._local import joining
from ...client._local.files import display_path
from ...client._local.home import Home
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.base.times import format_time, to_iso
from ...core.identity.members import Member
from ..options import As, AsAnyone, Json
from ..render.output import columns, note, show
from ..runner import run_as
from .identities import Groups, NewName, Roles


def invite(
    new_name: NewName,
    agent: Annotated[bool, Option("--agent", help="Invite an agent, not a person.")] = False,
    role: Roles = None,
    group: Groups = None,
    expires: Annotated[
        str, Option(metavar="DURATION", help="How long it is valid, up to 24h.")
    ] = "24h",
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before revoking keys.")] = False,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Admins only. Inviting a name that is already enrolled immediately revokes all its keys."""
    if not yes:
        _ask_before_replacing(new_name, name)
    wanted = {"roles": role or (), "groups": group or ()}
    it = run_as(
        name, lambda client: client.invite(new_name, agent=agent, expires=expires, **wanted)
    )
    command = f"  handoff join {it.url} {it.code}"
    show(
        as_json,
        {"name": new_name, **vars(it), "valid_until": to_iso(it.valid_until)},
        *(
            (f"{new_name} opens this link:", f"  {it.link}", "Or, for the command line, runs:")
            if it.link
            else (f"On the machine of {new_name}, run:",)
        ),
        command,
    )
    note(f"It works once, until {format_time(it.valid_until)}. Pass it on as you would a password.")
    if it.replaces:
        note(
            f"{new_name} was enrolled already. Every key and session of theirs is revoked,"
            " and they can do nothing until they use this."
        )


def _ask_before_replacing(invited: str, name: str | None) -> None:
    found = run_as(name, lambda client: client.identities(valid_name(invited)))
    if any(each.current_keys and not each.revoked for each in found):
        note(
            f"{invited} is enrolled already. This revokes all their keys at once, and stops the"
            " work that they have claimed. To add a browser, use `handoff sign-in` instead."
        )
        if not (sys.stdin and sys.stdin.isatty()):
            raise InvalidInput("nothing changed; to replace the keys, add --yes")
        if not confirm(f"Replace the keys of {invited}?", err=True):
            note("Nothing changed.")
            raise Exit(1)


def invitations(name: As = None, as_json: Json = False) -> None:
    found = run_as(name, Client.invitations)
    rows = [(each.name, each.effect, each.by, format_time(each.valid_until)) for each in found]
    table = columns([("NAME", "WHEN USED", "BY", "UNTIL"), *rows])
    show(as_json, {"items": [it.plain() for it in found]}, *(table if found else ["None is open."]))


def uninvite(invited: NewName, name: As = None, as_json: Json = False) -> None:
    """Admins only. If the invitation was already used, says who joined and how to revoke them."""

    async def work(client: Client) -> list[Member]:
        enrolled = await client.identities(invited)  # first, so that no read fails after the write
        await client.uninvite(invited)
        return enrolled

    found = run_as(name, work)
    show(as_json, {"name": invited}, f"No link or code for {invited} works any more.")
    if found and found[0].current_keys:
        note(f"{invited} is enrolled, and keeps their keys. `handoff revoke {invited}` stops them.")
    elif found:
        note(f"The earlier keys of {invited} stay revoked. Invite them again to let them back in.")


def join(
    url: Annotated[str, Argument(metavar="URL", help="The service's URL.")],
    code: Annotated[list[str], Argument(metavar="CODE", help="From `handoff invite` or `init`.")],
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """The private key never leaves this machine. If the command is interrupted, run it again."""
    try:
        name, home = asyncio.run(joining.join(url, "".join(code))), Home()
    except Unreachable as error:
        raise Unreachable(str(error).replace("HANDOFF_URL", "the address")) from None
    file, fingerprint = home.key_file(name), home.trust(home.trust_file).fingerprint
    show(
        as_json,
        {"name": name, "key_file": str(file), "fingerprint": fingerprint},
        f"This machine now acts as {name}, with the key {display_path(file)}.",
        f"It trusts the service with the fingerprint {fingerprint}.",
    )
