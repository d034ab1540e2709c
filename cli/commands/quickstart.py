"""The `quickstart` command."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument

from ...client import Authority, Client
from ...client._local.files import display_path, write_file
from ...client._local.home import Home
from ...client._transport.signer import now
from ...core.base.errors import InvalidInput
from ..options import As, Json
from ..render.output import show
from ..runner import run_as

_AGENTS = ("triage", "reviewer")
_FILES = ("grant.yaml", "packet.yaml", "receiver.py")


def quickstart(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder for the starter files.")],
    name: As = None,
    as_json: Json = False,
) -> None:
    """Needs a running service. Existing files are kept, so it is safe to run again."""

    async def set_up(admin: Client) -> None:
        enrolled = {identity.name for identity in await admin.identities()}
        for agent in sorted(enrolled & {*_AGENTS} - {*Home().names()}):
            raise InvalidInput(
                f"{agent} is enrolled already, from another machine, and would get this grant."
                " Try the quickstart on a service of your own: `handoff up`."
            )
        for file in _FILES:
            if not (folder / file).exists():
                starter = files("handoff_workbench.cli") / "starter" / file
                write_file(folder / file, starter.read_text(encoding="utf-8"))
        authority = Authority.load(folder / "grant.yaml")
        for agent in _AGENTS:
            if agent not in enrolled:
                await admin.enrol(agent, Home().ensure_key(agent).public, agent=True)
            held = [grant.terms.authority for grant in await admin.grants(agent)]
            if not any(authority.at(now()).replace(expires=each.expires) == each for each in held):
                await admin.grant(agent, authority, root=True)

    run_as(name, set_up)
    packet, receiver = (shlex.quote(display_path(folder / file)) for file in _FILES[1:])
    steps = [
        f"handoff create {packet}",
        "handoff approve ID",
        f"{shlex.quote(sys.executable)} {receiver}",
        "handoff verify ID --as triage",
    ]
    show(
        as_json,
        {"agents": _AGENTS, "files": [str(folder / file) for file in _FILES], "next": steps},
        "The agents triage and reviewer are enrolled, and hold the authority in grant.yaml.",
        f"Yours to edit, in {display_path(folder)}: {', '.join(_FILES)}",
        "",
        "Four commands to a verified receipt. The first prints the ID:",
        *(f"  {each}" for each in steps),
    )
