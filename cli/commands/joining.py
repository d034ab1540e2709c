"""Letting people and agents in from other machines."""

import asyncio
from typing import Annotated

from typer import Argument, Option

from ...client import Client, InvalidInput, Unreachable, joining
from ...client.files import shown
from ...client.home import Home
from ...core.text import quoted
from ...core.times import spoken, stamp
from ..acting import act
from ..options import As, AsAnyone, Json
from ..output import columns, note, show
from .identities import Groups, NewName, Roles


def invite(
    new_name: NewName,
    agent: Annotated[bool, Option("--agent", help="An agent, and not a person.")] = False,
    role: Roles = None,
    group: Groups = None,
    expires: Annotated[str, Option(metavar="DURATION", help="24h at most.")] = "24h",
    name: As = None,
    as_json: Json = False,
) -> None:
    """Only an admin may. For a name that is enrolled, using it revokes all its earlier keys."""
    wanted = {"roles": role or (), "groups": group or ()}
    it = act(name, lambda client: client.invite(new_name, agent=agent, expires=expires, **wanted))
    command = f"  handoff join {it.url} {it.code}"
    show(
        as_json,
        {"name": new_name, **vars(it), "valid_until": stamp(it.valid_until)},
        *(
            (f"{new_name} opens this link:", f"  {it.link}", "Or, for the command line, runs:")
            if it.link
            else (f"On the machine of {new_name}, run:",)
        ),
        command,
    )
    note(f"It works once, until {spoken(it.valid_until)}. Pass it on as you would a password.")
    if it.replaces:
        note(
            f"{new_name} is enrolled already: using it revokes every key that they have."
            " To stop one before then, use `handoff key revoke`."
        )


def invitations(name: As = None, as_json: Json = False) -> None:
    found = act(name, Client.invitations)
    rows = [(each.name, each.effect, each.by, spoken(each.valid_until)) for each in found]
    table = columns([("NAME", "WHEN USED", "BY", "UNTIL"), *rows])
    show(as_json, {"items": [it.plain() for it in found]}, *(table if found else ["None is open."]))


def uninvite(invited: NewName, name: As = None, as_json: Json = False) -> None:
    """Only an admin may."""

    async def work(client: Client) -> None:
        if all(each.name != invited for each in await client.invitations()):
            raise InvalidInput(
                f"None is open for {quoted(invited)}. If it was used, see `handoff revoke`."
            )
        await client.uninvite(invited)

    act(name, work)
    show(as_json, {"name": invited}, f"No link or code for {invited} works any more.")


def join(
    url: Annotated[str, Argument(metavar="URL", help="The service's address.")],
    code: Annotated[list[str], Argument(metavar="CODE", help="From `handoff invite` or `init`.")],
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """The private key never leaves this machine. If it is cut short, run it again."""
    try:
        name, home = asyncio.run(joining.join(url, "".join(code))), Home()
    except Unreachable as error:
        raise Unreachable(str(error).replace("HANDOFF_URL", "the address")) from None
    file, fingerprint = home.key_file(name), home.trust(home.trust_file).fingerprint
    show(
        as_json,
        {"name": name, "key_file": str(file), "fingerprint": fingerprint},
        f"This machine now acts as {name}, with the key {shown(file)}.",
        f"It trusts the service with the fingerprint {fingerprint}.",
    )
