"""Looking a service, or a machine that uses one, over."""

import asyncio

import typer

from ...client._local.home import Home
from ...service.health import Finding, findings
from ...service.settings import read_settings
from ..options import As, Json
from ..render.output import columns, show


def doctor(name: As = None, as_json: Json = False) -> None:
    """Run it with the settings of the process in doubt. It changes nothing."""
    settings = read_settings()

    async def run() -> list[Finding]:
        return [each async for each in findings(Home(), settings, name)]

    found = asyncio.run(run())
    rows = (("ok" if it.is_well else "FAULT", it.part, " ".join(it.said.split())) for it in found)
    show(as_json, {"checks": [each._asdict() for each in found]}, *columns(rows))
    if not all(each.is_well for each in found):
        raise typer.Exit(1)
