"""Letting people and agents in from other machines."""

import asyncio
from typing import Annotated

from typer import Argument, Option

from ...client import joining
from ...client.files import shown
from ...client.home import Home
from ...core.times import spoken, stamp
from ..acting import act
from ..options import As, AsAnyone, Json
from ..output import note, show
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
            f"{new_name} is enrolled already: using it revokes their {it.replaces} present key(s)."
            " To stop one before then, use `handoff revoke`."
        )


def join(
    url: Annotated[str, Argument(metavar="URL", help="The service's address.")],
    code: Annotated[list[str], Argument(metavar="CODE", help="From `handoff invite` or `init`.")],
    _name: AsAnyone = None,
    as_json: Json = False,
) -> None:
    """The private key never leaves this machine. If it is cut short, run it again."""
    name, home = asyncio.run(joining.join(url, "".join(code))), Home()
    file, fingerprint = home.key_file(name), home.trust(home.trust_file).fingerprint
    show(
        as_json,
        {"name": name, "key_file": str(file), "fingerprint": fingerprint},
        f"This machine now acts as {name}, with the key {shown(file)}.",
        f"It trusts the service with the fingerprint {fingerprint}.",
    )
