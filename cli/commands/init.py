"""Setting a service up for a team."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ...client._admin.bootstrap import Founding
from ...client._local.files import load, shown
from ...client._local.home import Home
from ...client._transport.signer import now
from ...core.base.errors import InvalidInput
from ...core.base.model import valid_name
from ...core.identity.join_codes import JoinCode
from ...core.identity.trust import Trust
from ...ledger import Ledger, lookups
from ...service.bootstrap import ServiceFiles, set_up
from ...service.components import pages_at
from ...service.settings import read_settings
from ..options import Json
from ..render.output import show


def init(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="From `handoff identity new NAME --first-admin`."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="With no FILE, the admin's name.")
    ] = None,
    as_json: Json = False,
) -> None:
    """With a FILE, the first admin's private key is never here. Running it again is safe."""
    files, settings = ServiceFiles(Home()), read_settings()
    founding = load(Founding, file) if file else None
    if founding and name:
        raise InvalidInput("The file says who the first admin is. Leave out --as.")

    async def run() -> tuple[str, Trust]:
        files.make_folders()
        with closing(Ledger(files.ledger(settings))) as ledger:
            is_new = await ledger.read(lookups.own_tenant) is None
            if is_new and founding and founding.enrolment.valid_until < now():
                raise InvalidInput("The file is over a day old. Make it again; the key stays.")
            founder, _ = await set_up(files, ledger, founding or (name and valid_name(name)))
        return founder, files.home.trust(files.home.trust_file)

    founder, trust = asyncio.run(run())
    if (name or founder) != founder or (
        founding and founding.enrolment.identity.keys[0] != trust.founder_key
    ):
        raise InvalidInput(f"This service was set up before, with another first admin: {founder}.")
    url, code = pages_at(settings, settings.port), JoinCode.new(trust, None).text
    is_here = files.home.key_file(founder).exists()
    show(
        as_json,
        {"admin": founder, "url": url, "code": code, "fingerprint": trust.fingerprint},
        f"The service is set up in {shown(files.home.path)}, with {founder} as its first admin.",
        *[f"Their key is here too: {shown(files.home.key_file(founder))}"] * is_here,
        "Start it with `handoff up`, or with `handoff api` and `handoff worker`.",
        f"Then {founder} runs this, where their key is. The code is no secret:",
        "",
        f"  handoff join {url} {code}",
    )
