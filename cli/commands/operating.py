"""The operator's commands for the ledger and the Temporal namespace."""

import asyncio
from contextlib import closing

from ...client._local.files import display_path
from ...client._local.home import Home
from ...core.base.errors import InvalidInput
from ...ledger import Ledger
from ...ledger.db.copying import copy
from ...service.bootstrap import ServiceFiles
from ...service.embedded import home_lock
from ...service.settings import read_settings
from ...service.temporal_client import configured_address, explaining_errors, open_client
from ...worker import register_search_attributes
from ...workflows.display import SEARCH_ATTRIBUTES
from ..options import AsAnyone, Json
from ..render.output import show


def migrate(_name: AsAnyone = None, as_json: Json = False) -> None:
    """Runs in one transaction, and is safe to run again."""
    with closing(Ledger(ServiceFiles(Home()).existing_ledger(read_settings()))) as ledger:
        show(
            as_json,
            {"ledger": ledger.name},
            f"{display_path(ledger.name)} has this release's format.",
        )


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
