"""The `init` command."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ...client._admin.bootstrap import BootstrapCommands
from ...client._local.files import display_path, load
from ...client._local.home import Home
from ...client._transport.signer import now
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.identity.join_codes import JoinCode
from ...core.identity.trust import Trust
from ...ledger import Ledger, lookups
from ...service.bootstrap import ServiceFiles, set_up
from ...service.components import web_ui_url
from ...service.settings import read_settings
from ..options import Json
from ..render.output import show


def init(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A file from `handoff identity new --first-admin`."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="The admin's name, if there is no FILE."),
    ] = None,
    as_json: Json = False,
) -> None:
    """With FILE, the first admin's private key stays off this machine. It is safe to run again."""
    files, settings = ServiceFiles(Home()), read_settings()
    admin_file = load(BootstrapCommands, file) if file else None
    if admin_file and name:
        raise InvalidInput("The file says who the first admin is. Leave out --as.")

    async def run() -> tuple[str, Trust]:
        files.make_folders()
        with closing(Ledger(files.ledger(settings))) as ledger:
            is_new = await ledger.read(lookups.own_tenant) is None
            if is_new and admin_file and admin_file.enrolment.valid_until < now():
                raise InvalidInput("The file is over a day old. Make it again; the key stays.")
            admin, _ = await set_up(files, ledger, admin_file or (name and valid_name(name)))
        return admin, files.home.trust(files.home.trust_file)

    admin, trust = asyncio.run(run())
    if (name or admin) != admin or (
        admin_file and admin_file.enrolment.identity.keys[0] != trust.founder_key
    ):
        raise InvalidInput(f"This service was set up before, with another first admin: {admin}.")
    url, code = web_ui_url(settings, settings.port), JoinCode.new(trust, None).text
    folder, is_here = display_path(files.home.path), files.home.key_file(admin).exists()
    show(
        as_json,
        {"admin": admin, "url": url, "code": code, "fingerprint": trust.fingerprint},
        f"The service is set up in {folder}, with {admin} as its first admin.",
        *[f"Their key is here too: {display_path(files.home.key_file(admin))}"] * is_here,
        "Start it with `handoff up`, or with `handoff api` and `handoff worker`.",
        f"Then {admin} runs this on the machine that has their key. The code is not secret:",
        "",
        f"  handoff join {url} {code}",
    )
