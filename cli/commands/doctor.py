"""The `doctor` command: diagnose a service, or a machine that uses one."""

import asyncio

import typer

from ...client._local.home import Home
from ...service.doctor import Diagnosis, run_checks
from ...service.settings import read_settings
from ..options import As, Json
from ..render.output import columns, show


def doctor(name: As = None, as_json: Json = False) -> None:
    """Run it with the same settings as the process that you want to check. It changes nothing."""
    settings = read_settings()

    async def run() -> list[Diagnosis]:
        return [each async for each in run_checks(Home(), settings, name)]

    found = asyncio.run(run())
    rows = (("ok" if it.is_well else "FAULT", it.part, " ".join(it.said.split())) for it in found)
    show(as_json, {"checks": [each._asdict() for each in found]}, *columns(rows))
    if not all(each.is_well for each in found):
        raise typer.Exit(1)
