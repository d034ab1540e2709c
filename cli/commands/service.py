"""Commands to run the whole service, or one of its processes."""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated

import typer
from temporalio.client import Client as Temporal

from ...client import Client
from ...client._local.files import display_path
from ...client._local.home import Home, LocalService
from ...client._local.key_files import is_locked
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import valid_name
from ...ledger import Ledger
from ...ledger.db.wakeups import SLOWEST_POLL
from ...monitoring.logs import Format, Level, log_to_stderr
from ...monitoring.traces import exporting
from ...service.bootstrap import ServiceFiles, load_tenant
from ...service.components import (
    LEDGER_TIMEOUT,
    Dependencies,
    relaying_wakeups,
    running_api,
    running_worker,
    web_ui_url,
)
from ...service.embedded import embedded
from ...service.probes import serving_probes
from ...service.serving import listen, run_until_stopped
from ...service.settings import Settings, read_settings
from ...service.temporal_client import (
    configured_address,
    connect,
    connect_now_or_later,
    forward_logs,
)
from ..options import AsAnyone, Json
from ..render.output import announce, columns

Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="The API's port (0: any). Default: 8400."),
]


def up(
    port: Port = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--as", metavar="NAME", help="Your name, on the first run. Default: your login."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """All state is kept in HANDOFF_HOME. The first run makes you the admin and an approver."""
    home, settings, admin = Home(), _settings(port), valid_name(name) if name else None

    async def run() -> None:
        async with (
            _telemetry("handoff", settings, "text", "warning"),
            embedded(home, settings, admin) as stack,
            serving_probes(stack.deps, "api", "worker"),
        ):
            local = stack.local
            pages = web_ui_url(settings, int(local.url.rpartition(":")[2]))
            is_here = home.key_file(local.identity).exists()
            link = None if settings.public_demo else await _sign_in_link(home, local)
            invitation = f"Open this link to sign in. It works once:\n\n  {link}\n"
            if settings.public_demo:
                invitation = "This is a public demo: each visitor to the web UI gets a sandbox."
            elif not is_here:
                invitation = (
                    f"{local.identity} signs in with `handoff sign-in` on their own machine."
                )
            elif link is None:
                invitation = f"For a link to sign in with: {_how_to_run(home)} sign-in"
            rows = [
                ("Web UI", pages),
                ("API", f"{local.url}  (described at /openapi.json)"),
                ("Temporal UI", local.temporal_ui or "(your own)"),
                ("Temporal", f"{local.temporal_address}  (its CLI: {local.temporal_program})"),
                ("Home", display_path(home.path)),
                ("You" if is_here else "Admin", f"{local.identity}, admin and approver"),
            ]
            announce(
                as_json,
                local.plain() | {"home": str(home.path), "pages": pages, "sign_in": link},
                "Handoff Workbench is running. Ctrl-C stops it.",
                *columns(rows, indent="  "),
                "",
                invitation,
                *[f"Or, in another terminal: {_how_to_run(home)} quickstart my-handoff"] * is_here,
            )
            await stack.serve_forever()

    run_until_stopped(run(), uvloop=True)


def api(port: Port = None, _name: AsAnyone = None, as_json: Json = False) -> None:
    """Uses the ledger and keys of a home that `handoff init` or `handoff up` has set up."""
    settings = _settings(port, strictly=True)

    async def run() -> None:
        with listen(settings.port, settings.listen) as listener:
            async with (
                _telemetry("handoff-api", settings),
                _dependencies(settings, connect_now_or_later) as deps,
                running_api(deps, listener) as url,
                serving_probes(deps, "api"),
            ):
                announce(as_json, {"url": url}, f"The API is running at {url}.")
                await asyncio.Future()

    run_until_stopped(run(), uvloop=True)


def worker(_name: AsAnyone = None, as_json: Json = False) -> None:
    """Uses the ledger and keys of a home that `handoff init` or `handoff up` has set up."""
    settings = read_settings(strictly=True)

    async def run() -> None:
        async with (
            _telemetry("handoff-worker", settings),
            _dependencies(settings, connect) as deps,
            running_worker(deps),
            serving_probes(deps, "worker"),
        ):
            queue = settings.task_queue
            announce(as_json, {"task_queue": queue}, f"A worker is running on the queue {queue}.")
            await asyncio.Future()

    run_until_stopped(run(), uvloop=True)


@asynccontextmanager
async def _telemetry(
    name: str, settings: Settings, form: Format = "json", level: Level = "info"
) -> AsyncIterator[None]:
    log_to_stderr(settings.log_format or form, settings.log_level or level)
    forward_logs()
    with exporting(name):
        yield


@asynccontextmanager
async def _dependencies(
    settings: Settings, connecting: Callable[[str, Settings], Awaitable[Temporal]]
) -> AsyncIterator[Dependencies]:
    files, address = ServiceFiles(Home()), configured_address(settings)
    first_poll = SLOWEST_POLL if settings.database_url else 0.03  # SQLite relays no wake-ups
    place = files.existing_ledger(settings)
    with closing(Ledger(place, first_poll, migrate=False, timeout=LEDGER_TIMEOUT)) as ledger:
        tenant, keyring = await load_tenant(files, ledger)
        async with relaying_wakeups(settings, ledger):
            yield Dependencies(
                settings, ledger, tenant, keyring, await connecting(address, settings)
            )


async def _sign_in_link(home: Home, local: LocalService) -> str | None:
    """Return the first admin's sign-in link, or None if their key is elsewhere or locked."""
    file = home.key_file(local.identity)
    try:
        if not file.exists() or is_locked(file):
            return None
        async with Client(
            local.identity, url=local.url, key_file=file, trust_file=home.trust_file, timeout=5
        ) as me:
            return await me.sign_in_link()
    except HandoffError:
        return None


def _settings(port: int | None, strictly: bool = False) -> Settings:
    settings = read_settings(strictly=strictly)
    if settings.public_demo and settings.opa_url:
        raise InvalidInput("A public demo makes no outgoing calls. Unset HANDOFF_OPA_URL.")
    return settings if port is None else settings.model_copy(update={"port": port})


def _how_to_run(home: Home) -> str:
    """Return how to run `handoff` in another terminal, which may lack this PATH and home."""
    program = (
        "handoff" if shutil.which("handoff") else str(Path(sys.executable).with_name("handoff"))
    )
    setting = (
        f"HANDOFF_HOME={shlex.quote(display_path(home.path))} "
        if "HANDOFF_HOME" in os.environ
        else ""
    )
    return setting + shlex.quote(program)
