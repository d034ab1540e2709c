"""The operator's commands: set up, run, diagnose and maintain the service, and rotate its keys."""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated

from temporalio.client import Client as Temporal
from typer import Argument, Exit, Option

from ...client import Client, Refused
from ...client._admin.bootstrap import BootstrapCommands
from ...client._local.files import display_path, load
from ...client._local.home import Home, LocalService
from ...client._local.key_files import default_passphrase, is_locked, passphrase_of, read_key
from ...client._transport.signer import CommandDraft, now
from ...client.client import session_of
from ...core.base.errors import HandoffError, InvalidInput
from ...core.base.model import valid_name
from ...core.crypto.keys import COMPOSITE, ED25519
from ...core.identity.join_codes import JoinCode
from ...core.identity.service_keys import ServiceKeys
from ...core.identity.trust import Trust
from ...ledger import Ledger, lookups
from ...ledger.db.copying import copy
from ...ledger.db.wakeups import SLOWEST_POLL
from ...monitoring.logs import Format, Level, log_to_stderr
from ...monitoring.traces import exporting
from ...service.bootstrap import ServiceFiles, load_tenant, set_up
from ...service.components import (
    LEDGER_TIMEOUT,
    Dependencies,
    relaying_wakeups,
    running_api,
    running_worker,
    web_ui_url,
)
from ...service.doctor import run_checks
from ...service.embedded import embedded, home_lock
from ...service.probes import serving_probes
from ...service.serving import listen, run_until_stopped
from ...service.settings import Settings, read_settings
from ...service.temporal_client import (
    configured_address,
    connect,
    connect_now_or_later,
    explaining_errors,
    forward_logs,
    open_client,
)
from ...worker import register_search_attributes
from ...workflows.display import SEARCH_ATTRIBUTES
from ..options import As, AsAnyone, Json, Out
from ..render.output import announce, columns, note, show, write_document
from ..runner import run_as
from .keys import NewKey, copy_key

Port = Annotated[
    int | None,
    Option(min=0, max=65535, metavar="N", help="The API's port (0: any). Default: 8400."),
]


def up(
    port: Port = None,
    name: Annotated[
        str | None,
        Option("--as", metavar="NAME", help="Your name, on the first run. Default: your login."),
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
            local, web_ui = stack.local, web_ui_url(stack.deps.settings)
            first_admin, is_here = local.identity, home.key_file(local.identity).exists()
            link = None if settings.public_demo else await _sign_in_link(home, local)
            invitation = f"Open this link to sign in. It works once:\n\n  {link}\n"
            if settings.public_demo:
                invitation = "This is a public demo: each visitor to the web UI gets a sandbox."
            elif not is_here:
                invitation = f"{first_admin} signs in with `handoff sign-in` on their own machine."
            elif link is None:
                invitation = f"For a link to sign in with: {_how_to_run(home)} sign-in"
            rows = [
                ("Web UI", web_ui),
                ("API", f"{local.url}  (described at /openapi.json)"),
                ("Temporal UI", local.temporal_ui or "(your own)"),
                ("Temporal", f"{local.temporal_address}  (its CLI: {local.temporal_program})"),
                ("Home", display_path(home.path)),
                ("You" if is_here else "Admin", f"{first_admin}, admin and approver"),
            ]
            announce(
                as_json,
                local.plain() | {"home": str(home.path), "pages": web_ui, "sign_in": link},
                "Handoff Workbench is running. Ctrl-C stops it.",
                *columns(rows, indent="  "),
                "",
                invitation,
                *[f"Or, in another terminal: {_how_to_run(home)} quickstart my-handoff"] * is_here,
            )
            await stack.serve_forever()

    run_until_stopped(run(), is_service=True)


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

    run_until_stopped(run(), is_service=True)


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

    run_until_stopped(run(), is_service=True)


def init(
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A file from `handoff identity new --first-admin`."),
    ] = None,
    name: Annotated[
        str | None, Option("--as", metavar="NAME", help="The admin's name, if there is no FILE.")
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
            admin, *_ = await set_up(files, ledger, admin_file or (name and valid_name(name)))
        return admin, files.home.trust(files.home.trust_file)

    admin, trust = asyncio.run(run())
    if (name or admin) != admin or (
        admin_file and admin_file.enrolment.identity.keys[0] != trust.founder_key
    ):
        raise InvalidInput(f"This service was set up before, with another first admin: {admin}.")
    url, code = web_ui_url(settings), JoinCode.new(trust, None).text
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


def doctor(name: As = None, as_json: Json = False) -> None:
    """Run it with the same settings as the process that you want to check. It changes no data."""
    found = asyncio.run(run_checks(Home(), read_settings(), name))
    rows = (("ok" if it.is_well else "FAULT", it.part, " ".join(it.said.split())) for it in found)
    show(as_json, {"checks": [each._asdict() for each in found]}, *columns(rows))
    if not all(each.is_well for each in found):
        raise Exit(1)


def migrate(_name: AsAnyone = None, as_json: Json = False) -> None:
    """Runs in one transaction, and is safe to run again."""
    with closing(Ledger(ServiceFiles(Home()).existing_ledger(read_settings()))) as ledger:
        message = f"{display_path(ledger.name)} has this release's format."
        show(as_json, {"ledger": ledger.name}, message)


def move_ledger(_name: AsAnyone = None, as_json: Json = False) -> None:
    """Copies the ledger to the empty database at HANDOFF_DATABASE_URL. Stop the service first."""
    files, settings = ServiceFiles(Home()), read_settings()
    if settings.database_url is None:
        raise InvalidInput("Set HANDOFF_DATABASE_URL to the target database.")
    file, kept = files.folder / "ledger.db", files.folder / "ledger.db.moved"
    if not file.exists():
        raise InvalidInput(f"There is no ledger in {display_path(files.folder)} to move.")

    async def run(source: Ledger, target: Ledger) -> int:
        # Hold the source's write lock, so that no running process adds to it during the copy.
        return await source.write(lambda db: asyncio.run(target.write(copy, db)))

    with home_lock(files):
        with closing(Ledger(file)) as source, closing(Ledger(files.ledger(settings))) as target:
            events = asyncio.run(run(source, target))
        file.replace(kept)  # otherwise a start without HANDOFF_DATABASE_URL would fork the record
    show(
        as_json,
        {"events": events, "kept": str(kept)},
        f"{events:,} events are now in {display_path(target.name)}. Keep HANDOFF_DATABASE_URL set.",
        f"The old file is {display_path(kept)}. Delete it once `handoff audit` passes.",
    )


def register_attributes(_name: AsAnyone = None, as_json: Json = False) -> None:
    """Needs operator rights in the Temporal namespace. The service itself does not need them."""
    settings, names = read_settings(), [key.name for key in SEARCH_ATTRIBUTES]

    async def run(address: str) -> None:
        temporal = await open_client(address, settings)
        with explaining_errors(address):
            await register_search_attributes(temporal)

    asyncio.run(run(configured_address(settings)))
    show(as_json, {"attributes": names}, f"The namespace has {', '.join(names)}.")


def new_service(
    new_key: NewKey = None, out: Out = None, _name: AsAnyone = None, as_json: Json = False
) -> None:
    """Run this in the service's home. The keys are not used until `handoff key rotate-service`."""
    files = ServiceFiles(Home())
    keys = _generate_keys(files, new_key)
    write_document(keys.text(indent=2) + "\n", out, as_json, "the public keys")
    note(
        f"Give every process the new files in {display_path(files.keys)}.",
        "An admin then runs: handoff key rotate-service FILE",
    )


def rotate_service(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A file from `handoff key new-service`.")
    ] = None,
    name: As = None,
    as_json: Json = False,
) -> None:
    """Admins only. Without FILE it generates the keys first, so run it in the service's home."""

    async def work(client: Client) -> ServiceKeys:
        files = ServiceFiles(Home())
        keys = load(ServiceKeys, file) if file else _generate_keys(files, None)
        try:
            await session_of(client).send(CommandDraft("rotate_service", keys=keys))
        except Refused:
            if not file:
                files.discard(keys)
            raise
        return keys

    keys = run_as(name, work)
    show(
        as_json,
        {"key_id": keys.key.id, "log_key_id": keys.log_key.id},
        f"The service now signs with {keys.key.id} and {keys.log_key.id}. Back them up.",
        "Keep its earlier keys for as long as you keep a backup of the ledger from before now.",
    )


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
            temporal = await connecting(address, settings)
            yield Dependencies(settings, ledger, tenant, keyring, temporal)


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
    installed = str(Path(sys.executable).with_name("handoff"))
    program = "handoff" if shutil.which("handoff") else shlex.quote(installed)
    if "HANDOFF_HOME" in os.environ:
        return f"HANDOFF_HOME={shlex.quote(display_path(home.path))} {program}"
    return program


def _generate_keys(files: ServiceFiles, new_key: Path | None) -> ServiceKeys:
    """Generate the next keys, encrypted with the passphrase of the newest existing key."""
    if not (present := sorted(files.keys.glob("*.key"), key=lambda each: each.stat().st_mtime)):
        raise InvalidInput(
            f"The service's keys are not in {display_path(files.keys)}."
            " Run `handoff key new-service` where they are."
        )
    passphrase = passphrase_of(present[-1]) or default_passphrase()
    if new_key:
        key = read_key(new_key)[1].public
        copy_key(new_key, "service", files.key_file(key.id))
    else:
        key = files.new_key(COMPOSITE, passphrase)
    return ServiceKeys.of({"key": key, "log_key": files.new_key(ED25519, passphrase)})
