"""Run the service in a temporary home, without touching any of the user's state."""

import os
import tempfile
from collections.abc import Awaitable, Callable
from typing import TypeVar

import typer

from ..client._local.home import HOME_OVERRIDES, Home
from ..scenarios.participants import ADMIN
from .embedded import embedded
from .serving import run_until_stopped
from .settings import Settings, read_settings

R = TypeVar("R")


def run_on_temporary_service(work: Callable[[Home], Awaitable[R]]) -> R:
    for variable in (*HOME_OVERRIDES, "HANDOFF_PASSPHRASE"):
        os.environ.pop(variable, None)
    yours = read_settings().model_dump(include={"temporal_binary", "conda_channel"})

    async def run(home: Home) -> R:
        settings = Settings.model_construct(port=0, **yours)
        async with embedded(home, settings, ADMIN, ui=False):
            return await work(home)

    with tempfile.TemporaryDirectory(prefix="handoff-") as folder:
        result = run_until_stopped(run(Home(folder)))
    if result is None:
        raise typer.Exit(130)
    return result
